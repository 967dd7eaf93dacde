"""`trace`: running a training program under a recorder, and auditing its fits and scores."""
