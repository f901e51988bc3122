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
TASKS = """
Implement a linked list in Java.|Implement a cache with a fixed size using a dictionary.
Write a program that sorts a file.
Create a function to merge two arrays.|Develop a C++ class for a bank account.
Build a web page with a contact form.
Design an algorithm that finds the shortest path.|Code a simple calculator in Python.
Fix the bug in this script.
Optimise the following SQL query.|Solve for y in the equation 2y - 4 = 10.
Calculate the volume of a cube with sides of 3.
Given that g(x) = 2x + 1, find g(4).|Prove that the sum of two even numbers is even.|Estimate the cost of {}.
Translate this sentence into French.|Rewrite the paragraph in a formal tone.|Proofread my essay on {}.
Classify the review as positive or negative.|Generate five names for a shop that sells {}.
List three facts about {}.
Suggest a title for a talk on {}.|Compare {} with its rivals.|Analyse the importance of {}.
Outline a lesson on {}.
Structure a podcast about {}.|Prepare a speech on {}.|Provide an example of {}.|Evaluate the evidence for {}.
Pretend to be a guide, and present {}.|Act as an expert on {}.|Argue for or against {}.
Recommend a book on {}.
Identify the main features of {}.|Define {}.|Use an analogy to explain {}.|Show your working step by step.
Answer in two sentences.|Implement a parser for {} files.|Craft an advertisement for {}.
Make a table about {}.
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
