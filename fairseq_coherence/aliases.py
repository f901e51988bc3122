"""Keep the import paths of earlier releases working. An old path gives the very module of the new one."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# Old path: new path, both inside this package.
MOVED = {
    "files.code_pages": "retired",
    "files.cursor": "retired",
    "files.decoding": "files.text",
    "files.skips": "skips",
    "generators.end_tuning": "cli.end_tuning",
    "generators.left_to_right": "models.left_to_right",
    "generators.tree_generator": "tasks.tree_generator",
    "metrics.evaluation": "evaluation.comparison",
    "metrics.generate_output": "evaluation.generate_output",
    "metrics.presets": "evaluation.presets",
    "metrics.presets.base": "evaluation.presets.base",
    "metrics.presets.recipes": "evaluation.presets.recipes",
    "metrics.presets.reordering": "evaluation.presets.reordering",
    "metrics.presets.samples": "evaluation.presets.samples",
    "metrics.presets.translation": "evaluation.presets.translation",
    "metrics.systems": "evaluation.systems",
    "networks.checklist": "recipes.networks.checklist",
    "networks.gated_gru": "recipes.networks.gated_gru",
    "networks.projection": "policy.projection",
    "networks.recipe": "recipes.networks.generator",
    "networks.teacher": "teachers.network",
    "networks.tree_cache": "tree.networks.cache",
    "networks.tree_lstm": "tree.networks.lstm",
    "networks.tree_network": "tree.networks.base",
    "networks.tree_transformer": "tree.networks.transformer",
    "tasks.restoring": "restoring",
    "tree.beam": "tree.search.beam",
    "tree.constraints": "tree.search.constraints",
    "tree.scoring": "tree.search.scoring",
    "tree.single_path": "tree.search.single_path",
    "tree.top_words": "tree.search.top_words",
}
# Folders that are gone, and only lead to old paths.
_EMPTIED = {"generators", "networks"}


class _AliasImporter(MetaPathFinder, Loader):
    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, old = fullname.partition(".")
        if package == __package__ and (old in MOVED or old in _EMPTIED):
            return ModuleSpec(fullname, self, is_package=old in _EMPTIED)
        return None

    def exec_module(self, module: ModuleType) -> None:
        # The import system returns whatever stands in sys.modules afterwards.
        if new := MOVED.get(module.__name__.partition(".")[2]):
            sys.modules[module.__name__] = importlib.import_module(f"{__package__}.{new}")


def install() -> None:
    sys.meta_path.insert(0, _AliasImporter())
