#!/usr/bin/env bash
# The longer form of one cluster test: twenty SIGKILLs of the driver. It needs what test_cluster.py needs.
cd "$(dirname "$0")/.." && OPTDOM_TEST_KILLS=20 exec python -m pytest tests/test_cluster.py -k random_moments "$@"
