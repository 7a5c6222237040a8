from tests.rules.harness import judge, scripts


def scaled(body, before="", epochs=2):
    """A training loop whose loss has been computed under float16 autocast when `body` runs."""
    return f"""
scaler = torch.amp.GradScaler(init_scale=1024.0)
{before}
for i, (x, y) in enumerate(batches({epochs})):
    loss = half_loss(x, y)
    {body.strip()}
"""


BACKWARD = "opt.zero_grad(); scaler.scale(loss).backward()"
STEP = "scaler.step(opt); scaler.update()"
GRADS = "[p.grad for p in model.parameters()]"


@scripts(
    plateau=scaled(
        f"{BACKWARD}; scaler.step(opt)\n    scaler.step(s)  # <- scaler-steps-scheduler",
        "s = lr.ReduceLROnPlateau(opt)",
    ),
    disabled="""
        scaler, s = torch.amp.GradScaler(enabled=False), lr.StepLR(opt, 100)
        for x, y in batches():
            update(F.cross_entropy(model(x), y))
            scaler.step(s)  # <- scaler-steps-scheduler
    """,
    each_step=scaled(
        f"scaler = torch.cuda.amp.GradScaler(1024.0)  # <- scaler-recreated\n    {BACKWARD}; {STEP}"
    ),
    no_update=scaled(f"{BACKWARD}\n    scaler.step(opt)  # <- scaler-call-order"),
    two_updates=scaled(f"{BACKWARD}; {STEP}\n    scaler.update()  # <- scaler-call-order"),
    early_unscale=scaled(f"""
    scaler.scale(loss).backward()
    if i % 2 == 0:
        scaler.unscale_(opt)  # <- scaler-call-order
    else:
        {STEP}; opt.zero_grad()
    """),
    update_between_optimizers=scaled(
        """
    model.zero_grad(); scaler.scale(loss).backward(); scaler.step(a)
    scaler.update()  # <- scaler-call-order
    scaler.step(b); scaler.update()
    """,
        "del opt; a, b = (torch.optim.SGD(model[k].parameters(), lr=0.1) for k in (0, 2))",
    ),
    plain_step=scaled(f"{BACKWARD}\n    opt.step()  # <- scaler-bypassed"),
    plain_step_then_update=scaled(f"{BACKWARD}\n    opt.step()  # <- scaler-bypassed\n    scaler.update()"),
    never_scaled=scaled(f"opt.zero_grad()\n    loss.backward()  # <- backward-not-scaled\n    {STEP}"),
    second_loss_unscaled=scaled(
        f"{BACKWARD}\n    half_loss(x, y).backward()  # <- backward-not-scaled\n    {STEP}"
    ),
    clip_value=scaled(
        f"{BACKWARD}\n    nn.utils.clip_grad_value_(model.parameters(), 1)  # <- scaled-grads-read\n    {STEP}"
    ),
    clamp_data=scaled(
        f"{BACKWARD}\n    for g in {GRADS}: g.data.clamp_(-1, 1)  # <- scaled-grads-read\n    {STEP}"
    ),
    clip_foreach=scaled(
        f"{BACKWARD}\n    nn.utils.clip_grad_norm_(model.parameters(), 1, foreach=True)  # <- scaled-grads-read\n    {STEP}"
    ),
    norm_by_hand=scaled(
        f"{BACKWARD}\n    n = sum((g ** 2).sum() for g in {GRADS}).sqrt()  # <- scaled-grads-read\n    {STEP}; print(n)"
    ),
    norm_in_numpy=scaled(
        f"{BACKWARD}\n    print(np.linalg.norm(model[0].weight.grad.cpu().numpy()))  # <- scaled-grads-read\n    {STEP}"
    ),
    tiny_loss="""
        for x, y in batches():
            opt.zero_grad()
            with torch.autocast("cuda"):
                loss = 1e-7 * F.cross_entropy(model(x.repeat(8, 1)), y.repeat(8))
            loss.backward()  # <- gradient-underflow
            opt.step()
    """,
    recurrent_under_bfloat16="""
        use(nn.ModuleList([nn.GRU(6, 8), nn.Linear(8, 2)]).cuda())
        for x, y in batches():
            with torch.autocast("cuda", torch.bfloat16):
                h = model[0](x.repeat(8, 1))[0]  # <- gradient-underflow
                loss = 1e-6 * F.cross_entropy(model[1](h), y.repeat(8))
            update(loss)
    """,
    undefined_gradient=scaled(
        f"loss = loss + (0 * loss).sqrt()  # <- scale-collapse\n    {BACKWARD}; {STEP}"
    ),
    undefined_gradient_fused=scaled(
        f"loss = loss + torch.acos(loss / loss)  # <- scale-collapse\n    {BACKWARD}; {STEP}",
        "opt = torch.optim.AdamW(model.parameters(), fused=True)",
    ),
    stepped_after_scaler=scaled(
        f"{BACKWARD}; scaler.step(opt)\n    opt.step()  # <- stepped-twice\n    scaler.update()"
    ),
    state_lost=scaled(f"{BACKWARD}; {STEP}")
    + "torch.save({'o': opt.state_dict()}, 'c.pt')  # <- scaler-state-lost",
    bfloat16="""
        scaler = torch.amp.GradScaler()  # <- needless-scaler
        for x, y in batches():
            opt.zero_grad(); scaler.scale(half_loss(x, y, torch.bfloat16)).backward()
            scaler.step(opt); scaler.update()
    """,
)
def test_faults(tmp_path, source):
    judge(tmp_path, source)


@scripts(
    state_handed_on=scaled(
        f"old, scaler = scaler, torch.amp.GradScaler(); scaler.load_state_dict(old.state_dict())\n    {BACKWARD}; {STEP}"
    ),
    new_optimizer_and_scaler=scaled(
        f"if i == 4: use(model); scaler = torch.amp.GradScaler(init_scale=8.0)\n    {BACKWARD}; {STEP}"
    ),
    unscaled_then_plain_step=scaled(f"{BACKWARD}; scaler.unscale_(opt); opt.step(); scaler.update()"),
    divided_by_hand=scaled(f"{BACKWARD}\n    for g in {GRADS}: g.div_(1024)\n    opt.step()"),
    multiplied_by_get_scale=scaled(
        f"scaler.scale(loss); opt.zero_grad(); (loss * scaler.get_scale()).backward(); {STEP}"
    ),
    threshold_scaled=scaled(
        f"{BACKWARD}; nn.utils.clip_grad_norm_(model.parameters(), 2 * scaler.get_scale()); {STEP}"
    ),
    norm_divided=scaled(
        f"{BACKWARD}; print(math.sqrt(sum(g.norm().item() ** 2 for g in {GRADS})) / scaler.get_scale()); {STEP}"
    ),
    finiteness_only=scaled(f"{BACKWARD}; print(all(g.isfinite().all() for g in {GRADS})); {STEP}"),
    norm_after_step=scaled(f"{BACKWARD}; {STEP}; print(model[0].weight.grad.norm().item())"),
    norm_after_fused_step=scaled(
        f"{BACKWARD}; {STEP}; print(model[0].weight.grad.norm().item())",
        "opt = torch.optim.Adam(model.parameters(), fused=True)",
    ),
    gradient_penalty=scaled(
        f"""
    grads = torch.autograd.grad(scaler.scale(loss), list(model.parameters()), create_graph=True)
    inverse = 1 / scaler.get_scale()
    loss = loss + sum((g * inverse).pow(2).sum() for g in grads).sqrt()
    {BACKWARD}; {STEP}; print(loss.item())
    """,
        "scaler = torch.amp.GradScaler(init_scale=2.0 ** 21)",
    ),
    long_search=scaled(
        f"{BACKWARD}; {STEP}", "scaler = torch.amp.GradScaler(init_scale=2.0 ** 32)", epochs=5
    ),
    search_cut_short=scaled(f"{BACKWARD}; {STEP}", "scaler = torch.amp.GradScaler(init_scale=2.0 ** 40)"),
    state_in_its_own_file=scaled(f"{BACKWARD}; {STEP}")
    + "torch.save(opt.state_dict(), 'o'); torch.save(scaler.state_dict(), 's')",
    float16_without_underflow="for x, y in batches(): update(half_loss(x, y))",
    confident_softmax="""
        use(mlp(200)); model[2].bias.data[:2] = 20
        for x, y in batches(): update(half_loss(x, y))
    """,
)
def test_near_misses(tmp_path, source):
    assert judge(tmp_path, source).seen.steps >= 8


def test_a_norm_that_was_not_read_is_not_cited(tmp_path):
    source = """
    scaler = torch.amp.GradScaler(init_scale=8.0); opt.param_groups[0]["lr"] = 1e-4
    for x, y in batches(66):
        scaler.scale(half_loss(x, y)).backward()
        scaler.step(opt)  # <- zero-grad-misplaced
        scaler.update()
    """
    (finding,) = judge(tmp_path, source).findings
    assert float(finding.message.rpartition(" to ")[2].rstrip(".")) > 0
