"""The order teachers: their objectives, their rewards and the audit of those rewards."""
