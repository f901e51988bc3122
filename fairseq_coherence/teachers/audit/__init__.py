"""How well a teacher tells sound texts from spoiled ones."""
