"""Turns preset files, a models folder and shared flags into a catalog of presets.

A preset is a worker plus a profile. INI and YAML are read into the same sections, `keys.py` says
where each key's value goes, and a fault disables only the models that it touches. The package may
import `backends`, `gateway.chat`, `gateway.families` and the settings.

Start at `load_catalog` in `load.py`. A request only looks its model up, in `catalog.py`, and gets
the `Preset` of `model.py`.
"""
