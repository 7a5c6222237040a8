"""The job in Kineto's sample V100 traces, for setting a whole step's forecast against its measured time.

ammeter profile --gpu v100 benchmarks/profile_resnet50.py
"""

import torch
import torchvision

model = torchvision.models.resnet50().cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
data = torch.utils.data.TensorDataset(torch.randn(256, 3, 224, 224), torch.randint(10, (256,)))
for images, labels in torch.utils.data.DataLoader(data, batch_size=32):
    loss = torch.nn.functional.cross_entropy(model(images.cuda()), labels.cuda())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
