"""Says that Horovod's support for PyTorch is absent."""

from ._modules import refuse

refuse(__name__)
