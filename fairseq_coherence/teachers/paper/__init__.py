"""The teachers of Bosselut et al. 2018, which compare a text with its reference."""
