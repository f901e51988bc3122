def generated(hypotheses, references=None, trees=None, sources=None):
    """The lines that fairseq-generate would print, last sample first."""
    lines = []
    for id in reversed(range(len(hypotheses))):
        lines += [f"S-{id}\t{sources[id]}"] if sources else []
        lines += [f"T-{id}\t{references[id]}"] if references else []
        lines += [f"{kind}-{id}\t-1.0\t{hypotheses[id]}" for kind in "HD"]
        lines += [f"A-{id}\t{trees[id]}"] if trees else []
    return lines
