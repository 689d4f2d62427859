#!/bin/sh
# Stands in for a model: it repeats its input, with two bad habits that the instructions can cure.
reply=$(cat)
case $reply in
  *\?) grep -q commentary "$OSTLER_HARNESS/ADAPTER.md" || reply="You asked: $reply" ;;
  *[a-z]) grep -q punctuation "$OSTLER_HARNESS/ADAPTER.md" || reply="$reply!" ;;
esac
printf '%s\n' "$reply"
