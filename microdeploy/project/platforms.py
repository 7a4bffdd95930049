"""The platforms that a project can be generated for."""

from microdeploy.project.baremetal import Baremetal
from microdeploy.project.platform import Platform

PLATFORMS: dict[str, Platform] = {"baremetal": Baremetal()}
