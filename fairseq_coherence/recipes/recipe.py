"""A recipe, with its text as written."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    title: str
    ingredients: tuple[str, ...]
    instructions: str

    def to_json(self) -> dict[str, object]:
        return {"title": self.title, "ingredients": list(self.ingredients), "instructions": self.instructions}
