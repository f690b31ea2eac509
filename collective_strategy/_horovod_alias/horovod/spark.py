"""Says that Horovod's support for Spark is absent."""

from ._modules import refuse

refuse(__name__)
