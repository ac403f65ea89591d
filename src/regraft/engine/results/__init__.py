"""Result files from any runner: reading, pairing, judging and importing them."""
