"""Synthetic prompts: a model-written pattern around a topic."""

import random

PATTERNS = """
What is {}?|Who was {}?|Tell me about {}.|Explain {}.|Describe {}.|Can you explain {}?
Write a paragraph on {}.
Give me an overview of {}.|What do you know about {}?|Summarise {} in a few sentences.|Why does {} matter?
Please write a short article about {}.|I'd like to learn about {}.|How would you describe {} to a beginner?
What are the main facts about {}? Keep it brief.|Discuss {} and its background.|Draft a short text on {}.
Imagine you are a teacher. Introduce {} to your class.|Help me understand {}.|Compose a brief note about {}.
"""
COOKING = """
How do I make {}?|Give me a recipe for {}.|What is the best way to prepare {}?|Walk me through cooking {}.
List the steps for making {}.|Can you teach me to cook {}?
"""
STORIES = """
Write a short story.|Tell me a story.|Continue the story.|Write a few paragraphs of fiction.|Make up a tale.
Write something for me to read.|Give me a sample of your writing.
"""
POEMS = (
    "Write a poem.|Write a short song with a chorus.|Compose a few verses.|Give me a ballad with a refrain."
)


def prompt(patterns: str, topic: str, draw: random.Random) -> str:
    return draw.choice(patterns.strip().replace("\n", "|").split("|")).format(topic)
