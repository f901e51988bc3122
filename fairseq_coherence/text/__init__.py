"""From a string, Markdown or messages to sentences, words and subwords."""
