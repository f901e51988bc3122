#!/usr/bin/env bash
# Run the tests that depend on learning under three seeds, each with three instruction sets. Arguments go to pytest.
set -uo pipefail
status=0
for seed in 1 2 3; do
    for instructions in "" avx2 default; do
        echo "TEST_SEED=$seed ATEN_CPU_CAPABILITY=${instructions:-unset}"
        env -u ATEN_CPU_CAPABILITY TEST_SEED=$seed ${instructions:+"ATEN_CPU_CAPABILITY=$instructions"} \
            "$(dirname "$0")/test.sh" -q -m learning "$@" || status=1
    done
done
exit $status
