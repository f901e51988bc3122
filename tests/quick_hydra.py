"""Each fairseq command has hydra compose some 300 overrides, which is most of a tiny test's time.

`install` keeps what repeats between commands. tests/compat/test_patches.py holds the result to hydra's own.
"""

import copy
import functools

import hydra
from fairseq.dataclass import utils
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

hydras_compose = utils.compose
_parse_rule = OverridesParser.parse_rule
_composed = {}


@functools.cache
def _parsed(text, rule):
    return _parse_rule(OverridesParser.create(), text, rule)


def compose(name, overrides, **options):
    """Compose once for each choice of task, model and so on. After that, set the values that differ."""
    keys = [override.partition("=")[0] for override in overrides]
    shape = tuple(key if "." in key else override for key, override in zip(keys, overrides, strict=True))
    if shape not in _composed:
        _composed[shape] = overrides, hydras_compose(name, overrides=overrides, **options)
    earlier, cfg = _composed[shape]
    cfg = copy.deepcopy(cfg)
    for old, new in zip(earlier, overrides, strict=True):
        if old != new:
            override = _parsed(new, "override")
            OmegaConf.update(cfg, override.key_or_group, override.value())
    return cfg


def install():
    if hydra.__version__.startswith("1.3."):
        OverridesParser.parse_rule = lambda self, text, rule: copy.deepcopy(_parsed(text, rule))
        ConfigStore.__deepcopy__ = lambda self, memo: self  # it hands out copies of its entries anyway
        utils.compose = compose
