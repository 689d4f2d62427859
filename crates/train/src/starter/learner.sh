#!/bin/sh
# Stands in for a learner: it runs in a copy of the harness, reads this step's results, and adds one rule.
if grep -q '"output": "You asked' "$OSTLER_MATERIAL"/tasks/*.json; then
  echo 'Add no commentary.' >>ADAPTER.md
elif grep -q '"output": ".*!"' "$OSTLER_MATERIAL"/tasks/*.json; then
  echo 'Add no punctuation.' >>ADAPTER.md
fi
