"""Says that Horovod's support for MXNet is absent."""

from ._modules import refuse

refuse(__name__)
