"""Google's Borg traces of 2011 and 2019."""
