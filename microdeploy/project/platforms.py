"""The platforms that a project can be generated for."""

from microdeploy.project.arduino import Arduino
from microdeploy.project.baremetal import Baremetal
from microdeploy.project.platform import Platform
from microdeploy.project.zephyr import Zephyr

PLATFORMS: dict[str, Platform] = {
    "baremetal": Baremetal(),
    "zephyr": Zephyr(),
    "arduino": Arduino(),
}
