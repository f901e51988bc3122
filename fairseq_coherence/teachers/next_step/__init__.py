"""The teacher that needs no reference: it judges what comes next, a sentence or the end."""
