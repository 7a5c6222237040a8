import pytest

from tests.launch.running import check, faults, line_of, tree, with_model, write


@pytest.mark.cuda_build
def test_a_hydra_job_that_moves_into_its_output_folder(tmp_path):
    pytest.importorskip("hydra")
    write(tmp_path, "steps: 2", "conf/job.yaml")
    source = """
        import hydra

        @hydra.main(config_path="conf", config_name="job", version_base=None)
        def main(settings):
            assert "outputs" in os.getcwd() and os.path.exists(".hydra/config.yaml")
            for step in range(settings.steps):
                optimizer.zero_grad()
                model(torch.randn(8, 4).cuda()).square().mean().backward()
                optimizer.step()
            torch.save(model.state_dict(), "last.pt")
            model(torch.randn(8, 4))

        main()
        """
    script = write(tmp_path, with_model(source))
    before = tree(tmp_path)
    report = check(tmp_path, None, command=["train.py", "steps=7", "hydra.job.chdir=true"])
    assert faults(report) == [("device-mismatch", line_of(script, "model(torch.randn(8, 4))"))]
    assert (report["findings"][0]["file"], report["seen"]["steps"]) == (str(script), 7)
    assert tree(tmp_path) == before
