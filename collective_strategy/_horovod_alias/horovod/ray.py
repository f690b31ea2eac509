"""Says that Horovod's support for Ray is absent."""

from ._modules import refuse

refuse(__name__)
