from tests.rules.harness import judge, scripts


def loop(body, before=""):
    return f"""
{before}
for i, (x, y) in enumerate(batches()):
    out = model(x); loss = F.cross_entropy(out, y)
    {body.strip()}
"""


DEAD = "  # <- loss-term-detached"
DROPOUT = "use(mlp(2, nn.Dropout(0.5)))\n"
GAN = """
G, D = mlp(6), mlp(1)
og, od = torch.optim.SGD(G.parameters(), lr=0.1), torch.optim.SGD(D.parameters(), lr=0.1)
for x, y in batches():
    fake = G(torch.randn_like(x))
"""


@scripts(
    cleared_once_an_epoch=loop(
        "if i % 4 == 0: opt.zero_grad()\n    loss.backward()\n    opt.step()  # <- zero-grad-misplaced"
    ),
    cleared_before_step=loop(
        "loss.backward()\n    opt.zero_grad()  # <- zero-grad-misplaced\n    opt.step()"
    ),
    zeroed_before_step=loop(
        "loss.backward()\n    model.zero_grad(set_to_none=False)  # <- zero-grad-misplaced\n    opt.step()"
    ),
    cleared_in_accumulation=loop(
        "opt.zero_grad()  # <- zero-grad-misplaced\n    loss.backward()\n    if i % 2: opt.step()"
    ),
    one_layer_forgotten=loop(
        "model[0].zero_grad(); loss.backward()\n    opt.step()  # <- zero-grad-misplaced"
    ),
    generator_leaves_gradients=GAN
    + """
    (D(fake.detach()).mean() - D(x).mean()).backward()
    od.step(); od.zero_grad()  # <- zero-grad-misplaced
    update(-D(fake).mean(), og)
    """,
    never_cleared_with_no_optimizer=loop(
        "loss.backward()\n    for p in model.parameters(): p.data.add_(p.grad, alpha=-0.1)  # <- zero-grad-misplaced",
        "del opt",
    ),
    stepped_in_helper_too=loop("update(loss)\n    opt.step()  # <- stepped-twice"),
    list_of_losses=loop("update(loss)\n    history.append(loss)  # <- graph-retained", "history = []"),
    list_of_records=loop(
        "update(loss)\n    log.append({'step': i, 'out': out})  # <- graph-retained", "log = []"
    ),
    moving_average=loop("update(loss)\n    mean = 0.9 * mean + 0.1 * loss  # <- graph-retained", "mean = 0"),
    term_through_item=loop("update(loss + 0.1 * out.pow(2).mean().item())" + DEAD),
    term_rewrapped=loop(
        "extra = torch.tensor(out.pow(2).mean().item(), requires_grad=True)\n    update(loss + extra)" + DEAD
    ),
    term_under_no_grad=loop(
        "with torch.no_grad(): extra = out.abs().mean()\n    loss += extra" + DEAD + "\n    update(loss / 2)"
    ),
    term_through_plain_numpy=loop(
        "extra = np.asarray(out.detach().cpu()).std()\n    update(sum([loss, torch.tensor(extra)]))" + DEAD
    ),
    term_from_numpy_rewrapped=loop(
        "r = np.corrcoef(out.detach().cpu().numpy().T.tolist())[0, 1]\n    update(loss + 2 * torch.tensor(r, requires_grad=True))"
        + DEAD
    ),
    term_from_hard_decisions=loop(
        "update(torch.stack([loss, 1.1 - (out.argmax(1) == y).float().mean()]).sum())" + DEAD
    ),
    penalty_on_data=loop("update(loss + 0.01 * sum(p.data.norm() for p in model.parameters()))" + DEAD),
    whole_loss=loop("update(F.cross_entropy(out.detach(), y))" + DEAD),
    generator_detached=GAN
    + """
    update(D(fake.detach()).mean() - D(x).mean(), od)
    update(-D(fake.detach()).mean(), og)  # <- loss-term-detached
    """,
    loss_left_out=loop("extra = F.mse_loss(out, x[:, :2])  # <- loss-not-backpropagated\n    update(loss)"),
    head_replaced="""
        opt = torch.optim.Adam(model.parameters())  # <- params-not-trained
        model[2] = nn.Linear(8, 2).cuda()
        train()
    """,
    optimizer_of_a_copy="""
        opt = torch.optim.Adam(model.parameters())  # <- params-not-trained
        model = copy.deepcopy(model)
        train()
    """,
    second_never_stepped="""
        opt = torch.optim.Adam(model[0].parameters())
        other = torch.optim.Adam(model[2].parameters())  # <- params-not-trained
        train()
    """,
    never_in_eval_mode=DROPOUT
    + """
train()
with torch.inference_mode():
    scores = model(X.cuda())  # <- wrong-mode
print((scores.argmax(1).cpu().numpy() == Y.numpy()).mean())
    """,
    copy_scored_by_a_library=DROPOUT
    + """
from sklearn.metrics import roc_auc_score
train(); average = copy.deepcopy(model); model.eval()
with torch.no_grad():
    risk = torch.cat([average(rows.cuda()).softmax(1)[:, 1].cpu() for rows in X.split(20)])  # <- wrong-mode
roc_auc_score(Y.numpy(), risk.numpy())
    """,
    evaluated_with_gradients="""
        use(mlp(2, nn.BatchNorm1d(8))); train()
        for x, y in map(cuda, uneven):
            print(F.cross_entropy(model(x), y).item())  # <- wrong-mode
    """,
    functional_dropout="""
        class Net(nn.Linear):
            def forward(self, x):
                return super().forward(F.dropout(x, 0.2))  # <- wrong-mode
        use(Net(6, 2).cuda()); train(); model.eval()
        with torch.no_grad(): print(F.cross_entropy(model(X.cuda()), Y.cuda()))
    """,
    train_mode_set_once=DROPOUT
    + """
model.train()
for epoch in range(2):
    for x, y in batches(1):
        update(F.cross_entropy(model(x), y))  # <- wrong-mode
    model.eval()
    with torch.no_grad(): model(X.cuda())
    """,
)
def test_faults(tmp_path, source):
    judge(tmp_path, source)


@scripts(
    zeroed_in_place=loop("loss.backward(); opt.step(); opt.zero_grad(set_to_none=False)"),
    zeroed_through_data=loop(
        "loss.backward(); opt.step()\n    for p in model.parameters(): p.grad.data.mul_(0)"
    ),
    last_window_dropped=loop(
        "if i % 4 == 0: opt.zero_grad()\n    loss.backward()\n    if i % 4 == 2: opt.step(); opt.zero_grad()"
    ),
    gradients_assigned=loop(
        "for p, g in zip(model.parameters(), torch.autograd.grad(loss, list(model.parameters()))): p.grad = g\n    opt.step()"
    ),
    adversarial=loop(
        "x.requires_grad_(); F.cross_entropy(model(x), y).backward()\n    update(loss + F.cross_entropy(model(x.detach() + x.grad.sign()), y))"
    ),
    sharpness_aware=loop("""
    opt.zero_grad(); loss.backward()
    moves = [0.05 * p.grad for p in model.parameters()]
    for p, move in zip(model.parameters(), moves): p.data += move
    opt.zero_grad(); F.cross_entropy(model(x), y).backward()
    for p, move in zip(model.parameters(), moves): p.data -= move
    opt.step()
    """),
    lbfgs="""
        opt = torch.optim.LBFGS(model.parameters(), max_iter=3)
        for x, y in batches():
            def closure():
                opt.zero_grad(); loss = F.cross_entropy(model(x), y); loss.backward()
                return loss
            opt.step(closure)
    """,
    gan=GAN
    + """
    update(D(fake.detach()).mean() - D(x).mean(), od)
    update(-D(fake).mean() + F.l1_loss(fake, x), og)
    """,
    detached_history=loop("update(loss); history.append(loss.detach())", "history = []"),
    best_loss_kept=loop("update(loss); best = min(best, loss)", "best = 9"),
    penalty_on_frozen_weights=loop(
        "update(loss + sum(p.pow(2).sum() for p in model.parameters()))", "model[0].requires_grad_(False)"
    ),
    frozen_teacher_inside_the_model="""
        class Pair(nn.Module):
            def __init__(self): super().__init__(); self.student, self.teacher = mlp(), mlp().requires_grad_(False)
            def forward(self, x):
                t = self.teacher(x).softmax(1)
                return (t * t.log()).sum() - (t * self.student(x).log_softmax(1)).sum()
        use(Pair())
        for x, y in batches(): update(model(x))
    """,
    constant_term=loop("print(loss.item()); update(loss + torch.tensor(0.5) + 0.9189)"),
    data_term=loop("print(loss.item()); update(loss + x.pow(2).mean())"),
    value_swapped=loop("shown = out.abs().mean(); update(loss + (shown - loss).detach())"),
    stabiliser=loop("top = out.max().detach(); update(loss + top + (out - top).exp().sum().log())"),
    self_distillation=loop(
        "t = out.detach().softmax(1); update(loss + (t * t.log()).sum() - (t * model(x + 1).log_softmax(1)).sum())"
    ),
    detached_weighting=loop("update(loss / loss.detach() + out.pow(2).mean() * loss.item())"),
    straight_through=loop("hard = out + (out.round() - out).detach(); update(loss + hard.mean())"),
    updated_by_hand=loop(
        "model.zero_grad(); loss.backward(); opt.step()\n    for p in model[2].parameters(): p.data -= 0.1 * p.grad",
        "opt = torch.optim.Adam(model[0].parameters())",
    ),
    no_optimizer=loop(
        "loss.backward()\n    with torch.no_grad():\n        for p in model.parameters(): p -= 0.1 * p.grad; p.grad.zero_()",
        "del opt",
    ),
    unused_head=loop("update(loss)", "opt = torch.optim.Adam([*model.parameters(), *mlp().parameters()])"),
    monte_carlo=DROPOUT
    + """
train()
with torch.no_grad():
    mean = torch.stack([model(X.cuda()) for _ in range(5)]).mean(0)
print(F.cross_entropy(mean, Y.cuda()).item())
    """,
    samples_drawn_in_training_mode=DROPOUT
    + """
from scipy.ndimage import zoom
import sys
train()
with torch.no_grad():
    zoom(model(X.cuda()).sigmoid().cpu().numpy(), 2)
train(); assert sys.getprofile() is None
    """,
    teacher_in_training_mode=loop(
        "with torch.no_grad(): pseudo = teacher(x).argmax(1)\n    print((pseudo == y).sum().item()); update(loss + F.cross_entropy(out, pseudo))",
        DROPOUT + "teacher = copy.deepcopy(model)",
    ),
    training_accuracy_again=loop(
        "update(loss)\n    with torch.no_grad(): print((model(x).argmax(1) == y).sum().item())", DROPOUT
    ),
    batch_norm_recalibrated="use(mlp(2, nn.BatchNorm1d(8))); train(); torch.optim.swa_utils.update_bn(uneven, model, 'cuda')",
    trained_in_eval_mode_on_purpose=DROPOUT
    + """
model.eval()
for epoch in range(3):
    train()
    with torch.no_grad(): model.eval()(X.cuda())
    """,
)
def test_near_misses(tmp_path, source):
    assert judge(tmp_path, source).seen.steps >= 2


def test_pretrained_weights_left_out_are_only_a_note(tmp_path):
    source = """
        model[0].load_state_dict(model[0].state_dict())
        opt = torch.optim.Adam(model[2].parameters())  # <- params-not-trained
        train()
    """
    assert [finding.severity for finding in judge(tmp_path, source).findings] == ["note"]
