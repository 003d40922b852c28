"""One program for each contender. Each trains one job and prints its figures as a JSON line."""
