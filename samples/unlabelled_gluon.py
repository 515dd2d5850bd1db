"""Features from a Gluon network for a .rec that has no labels, no record headers and no .idx."""

from pathlib import Path

from converter.loaders import gluon  # First: it makes mxnet importable.

# isort: split
import mxnet as mx

DATA = Path(__file__).parent / "data"

data = gluon.dataset(DATA / "unlabelled.rec", size=224, normalize="imagenet")
loader = mx.gluon.data.DataLoader(data, batch_size=4, num_workers=2, thread_pool=True)

# With pretrained=True, which downloads the weights, leave out initialize.
net = mx.gluon.model_zoo.vision.mobilenet0_25()
net.initialize(mx.init.Xavier(magnitude=6))

features = mx.nd.concat(*[net.features(images) for images in loader], dim=0).asnumpy()
print(features.shape)
