"""Speed and memory measurements. They need the public data sets; see docs/performance.md."""
