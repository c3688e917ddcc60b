"""Shoal against llama.cpp and ik_llama.cpp: see docs/performance.md."""
