"""Synthetic prompts on which a chat model is tuned: model-written patterns around model-written topics."""

import random

PATTERNS = """\
What should a beginner know about {}?
Explain {} to a child.
Why do people disagree about {}?
How has {} changed in the last hundred years?
Give me some practical advice on {}.
What are the good and the bad sides of {}?
Write a short note to a friend about {}.
You are a museum guide. Tell your visitors about {}.
Suppose that {} had never existed. What would be different today?
Which mistakes are common in {}, and how can I avoid them?
Estimate how much money is spent on {} each year, and show your reasoning.
Describe a day in the life of someone who works in {}.""".splitlines()
TOPICS = """\
beekeeping, sailing, chess, bread baking, astronomy, jazz, gardening, long-distance running, photography,
bridge building, vaccination, pottery, mountain rescue, banking, recycling, the railway, weather forecasting,
archaeology, nursing, cycling, publishing, fishing, translation, carpentry, wind power, the theatre, farming,
dentistry, map making, advertising, air travel, dog training, cheese making, journalism, forestry, ballet,
computer security, tourism, tailoring, mining"""


def training_prompts() -> list[str]:
    prompts = [pattern.format(topic.strip()) for pattern in PATTERNS for topic in TOPICS.split(",")]
    return random.Random(1).sample(prompts, len(prompts))
