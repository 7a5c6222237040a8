from tests.rules.harness import judge, scripts


@scripts(
    decorated_step="""
        @torch.autocast("cuda", dtype=torch.bfloat16)
        def step(x, y):
            torch.autograd.backward(F.cross_entropy(model(x), y))  # <- backward-under-autocast
        for x, y in batches():
            opt.zero_grad(); step(x, y); opt.step()
    """,
    region_around_epoch="""
        for epoch in range(2):
            with torch.cuda.amp.autocast(dtype=torch.bfloat16):  # <- stale-autocast-cache
                for x, y in batches(1):
                    loss = F.cross_entropy(model(x), y)
                    with torch.autocast("cuda", enabled=False):
                        update(loss)
    """,
    wrong_device="""
        for x, y in batches():
            with torch.autocast("cpu"):  # <- autocast-no-effect
                loss = F.cross_entropy(model(x), y)
            update(loss)
    """,
    forward_outside="""
        for x, y in batches():
            scores = model(x)
            with torch.autocast("cuda"):  # <- autocast-no-effect
                loss = F.cross_entropy(scores, y)
            update(loss)
    """,
    scaler_refuses="""
        use(mlp().half()); scaler = torch.amp.GradScaler()
        for x, y in batches():
            scaler.scale(half_loss(x, y)).backward()
            scaler.step(opt)  # <- half-weights
    """,
    small_sgd_updates="""
        use(mlp().half(), rate=1e-4)
        for x, y in batches():
            opt.zero_grad(); F.cross_entropy(model(x.half()), y).backward()
            opt.step()  # <- half-weights
    """,
    log_of_zero="""
        for x, y in batches():
            p = (1000 * model(x)).softmax(1)
            logs = p.log()  # <- non-finite
            update(-(F.one_hot(y, 2) * logs).mean())
    """,
    nan_gradient="""
        for x, y in batches():
            scores = model(x)
            distance = (scores - scores).pow(2).sum().sqrt()  # <- non-finite
            update(F.cross_entropy(scores, y) + distance)
    """,
    row_masked_whole="""
        for x, y in batches():
            scores = model(x).masked_fill(y[:, None] == 0, -math.inf)
            weights = scores.softmax(1)  # <- non-finite
            update(weights[:, 0].mean())
    """,
    float16_overflow="""
        total = torch.zeros((), dtype=torch.float16, device="cuda")
        for x, y in batches():
            loss = F.cross_entropy(model(x), y); update(loss)
            total += (20000 * loss.detach()).half()  # <- half-accumulator
    """,
    counter_in_a_class="""
        class Seen:
            count = torch.zeros(3, dtype=torch.bfloat16)
            def add(self): self.count = self.count + 1  # <- half-accumulator
        seen = Seen()
        for _ in range(300): seen.add()
    """,
    rows_of_one_output="""
        rows = model(torch.randn(400, 6).cuda()).detach().sigmoid().bfloat16()
        mass = torch.zeros_like(rows[0])
        for row in rows: mass.add_(row)  # <- half-accumulator
    """,
    decorated_epoch="""
        @torch.autocast("cuda", dtype=torch.bfloat16)  # <- stale-autocast-cache
        def epoch():
            for x, y in batches(1):
                loss = half_loss(x, y, torch.bfloat16)
                with torch.autocast("cuda", enabled=False): update(loss)
        epoch()
    """,
    bce="""
        use(mlp(1))
        with torch.autocast("cuda"):
            nn.BCELoss()(model(X.cuda()).sigmoid(), Y.cuda().float()[:, None])  # <- unsupported-in-half
    """,
    filled_constant="""
        scores = model(X.cuda()).half()
        torch.full_like(scores, -1e30)  # <- unsupported-in-half
    """,
    shifted_rounding="""
        for x, y in batches():
            x = torch.round(x * 10) / 10  # <- decimal-rounding
            update(F.cross_entropy(model(x), y))
    """,
    numpy_rounding="""
        data = np.round(X.numpy() * 1e-3, 4).astype("float32")  # <- decimal-rounding
        loader = DataLoader(TensorDataset(torch.from_numpy(data), Y), batch_size=8)
        train()
    """,
    rounded_targets="""
        for x, y in batches():
            target = (x[:, :2] / 100).round_(decimals=3)  # <- decimal-rounding
            update(F.mse_loss(model(x), target))
    """,
    cpu_constant="model(X.cuda()) + torch.arange(2)  # <- device-mismatch",
    cpu_input="nn.Conv1d(32, 1, 1).cuda()(X)  # <- device-mismatch",
    numpy_of_gpu="X.cuda().numpy()  # <- device-mismatch",
)
def test_faults(tmp_path, source):
    judge(tmp_path, source)


@scripts(
    cache_off="""
        with torch.autocast("cuda", dtype=torch.bfloat16, cache_enabled=False):
            for x, y in batches():
                loss = F.cross_entropy(model(x), y)
                with torch.autocast("cuda", enabled=False):
                    update(loss)
    """,
    disabled="""
        for x, y in batches():
            with torch.autocast("cuda", enabled=False):
                update(F.cross_entropy(model(x), y))
    """,
    evaluation_only="""
        train()
        with torch.no_grad(), torch.autocast("cuda"):
            model(X.cuda())
    """,
    checkpointed="""
        from torch.utils.checkpoint import checkpoint
        for i, (x, y) in enumerate(batches()):
            with torch.autocast("cuda", dtype=torch.bfloat16):
                loss = F.cross_entropy(checkpoint(model, x.requires_grad_(), use_reentrant=i % 2 == 0), y)
            update(loss)
    """,
    master_weights="""
        model = mlp().half()
        masters = [p.detach().float().requires_grad_() for p in model.parameters()]
        opt = torch.optim.Adam(masters)
        for x, y in batches():
            model.zero_grad(); (128 * F.cross_entropy(model(x.half()).float(), y)).backward()
            for master, p in zip(masters, model.parameters()): master.grad = p.grad.float() / 128
            opt.step()
            for master, p in zip(masters, model.parameters()): p.data.copy_(master)
    """,
    masked_infinity="""
        for x, y in batches():
            scores = torch.cat([model(x), torch.full((8, 1), -math.inf, device="cuda")], 1)
            update(F.cross_entropy(scores, y))
    """,
    nan_targets_masked="""
        for x, y in batches():
            target = x[:, :2].clone(); target[0] = math.nan
            known = target.isfinite()
            update(F.mse_loss(model(x)[known], target[known]))
    """,
    short_half_sum="""
        total = 0
        for x, y in batches():
            loss = F.cross_entropy(model(x), y); update(loss); total += loss.detach().bfloat16()
    """,
    refusal_caught="""
        try: torch.fft.rfft(X.cuda().half())
        except RuntimeError: train()
    """,
    rounded_for_printing="""
        print(X.round(decimals=1))
        for x, y in batches():
            loss = F.cross_entropy(model((x * 255).round() / 255), y); update(loss); print(loss.round(decimals=2))
    """,
    rounded_finer_than_tf32="for x, y in batches(): update(F.cross_entropy(model(x.round(decimals=5)), y))",
)
def test_near_misses(tmp_path, source):
    assert judge(tmp_path, source).seen.steps >= 4
