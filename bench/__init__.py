"""Benchmarks of fastreactor beside its peers. See README.md, or run `python -m bench --help`."""
