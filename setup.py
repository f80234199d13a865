"""Stops pip with a plain reason on a system that tfspk does not run on. setup.cfg has the rest."""

from runpy import run_path

from setuptools import setup

run_path("tfspk/base/platforms.py", run_name="__main__")
setup()
