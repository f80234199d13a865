"""Prints what ./setup.cfg requires, for `make lock` and the Docker images.

python tools/requirements.py [EXTRA,EXTRA...]
"""

import sys
from configparser import ConfigParser

if __name__ == "__main__":
    project = ConfigParser()
    project.read("setup.cfg", encoding="utf-8")
    print(project["options"]["install_requires"])
    for extra in sys.argv[1].split(",") if sys.argv[1:] else []:
        print(project["options.extras_require"][extra])
