#!/usr/bin/env bash
# The same as: python -m benchmarks.results recipes OUT_DIR DATA_DIR [ROW...]
PYTHONPATH=$(dirname "$0")/../..${PYTHONPATH:+:$PYTHONPATH} exec python -m benchmarks.results recipes "$@"
