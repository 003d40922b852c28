"""The search of `tune`: its trials, how they are judged, its budget, and what it stores."""
