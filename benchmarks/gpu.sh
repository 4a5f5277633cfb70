#!/usr/bin/env bash
# The GPU checks. Each stage ends within 9 minutes, and leaves its results in $OUT (default: runs/gpu).
#
#   benchmarks/gpu.sh STAGE [key=value ...]    the overrides go to every run of the stage
#
#   all      the CUDA tests and a minute of each GPU preset side by side, and then `timing`
#   tests    the CUDA tests; further arguments go to pytest
#   timing   go9-gpu alone: its throughput, the GPU's utilisation and a host profile
#   train    go9-gpu for 7 minutes; the model is copied to $OUT
#   100k     atari-100k, for at most 8 minutes. It goes on from $RUN (default: runs/gpu-100k) until it prints a score
#   wheels   downloads into wheels/ what the stages need beyond torch, numba, numpy, Lightning, OpenCV and SciPy, for
#            Python 3.12 on Linux. Copy that directory to a machine that has no network
#
# It runs from the checkout, without installing it. A failed job stops no other, and makes the exit status 1, as does a
# fallback to eager execution. ACCELERATOR=cpu rehearses a stage without a GPU.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
stage=${1:-}
shift
output_directory=${OUT:-runs/gpu}
python=${PYTHON:-python3}

case $stage in
wheels)
    "$python" -m pip download --dest wheels --python-version 3.12 --only-binary :all: ale-py filelock gymnasium \
        hypothesis omegaconf platformdirs psutil pytest pytest-xdist safetensors sgfmill tqdm "$@" && rm wheels/numpy-*
    exit
    ;;
all | tests | timing | train | 100k) ;;
*)
    echo "usage: $0 all|tests|timing|train|100k|wheels [key=value ...]" >&2
    exit 2
    ;;
esac

scratch=$(mktemp -d)
logs=$scratch/logs
mkdir -p "$output_directory" "$logs" || exit
export PYTHONPATH=$PWD PYTHONUNBUFFERED=1
if [ -d wheels ] && ! "$python" -c "import ale_py, gymnasium, omegaconf, platformdirs, sgfmill" 2>/dev/null; then
    "$python" -m pip install --quiet --no-index --no-deps --no-compile --target "$scratch/site" wheels/*.whl
    PYTHONPATH=$PYTHONPATH:$scratch/site
fi
overrides=("trainer.accelerator=${ACCELERATOR:-cuda}" trainer.devices=1 eval.games=0 wandb.mode=disabled "$@")

# run_job NAME TIMEOUT_SECONDS PYTHON_ARGUMENT...
run_job() {
    local name=$1 timeout_seconds=$2 start=$SECONDS
    shift 2
    timeout --kill-after=5 "$timeout_seconds" "$python" "$@" >"$logs/$name.log" 2>&1 &
    echo $! >"$scratch/$name.pid"
    wait $!
    echo "$? $((SECONDS - start))" >"$logs/$name.status"
    rm "$scratch/$name.pid"
}

# train_preset NAME TIMEOUT_SECONDS PRESET MINUTES
train_preset() {
    run_job "$1" "$2" -m muzero train "$3" train.minutes="$4" run.dir="$scratch/runs/$1" "${overrides[@]}"
}

run_tests() {
    run_job tests 330 -m pytest -m cuda -n "$((($(nproc) + 2) / 3))" -v --tb=short tests/models/test_models.py \
        tests/training/test_gpu.py "$@"
}

time_go9() {
    nvidia-smi --query-gpu=utilization.gpu --format=csv,noheader,nounits --loop-ms=500 >"$logs/utilization.txt" 2>&1 &
    echo $! >"$scratch/sampler.pid"
    train_preset timing 100 go9-gpu 0.5
    kill "$(cat "$scratch/sampler.pid")" 2>/dev/null
    rm "$scratch/sampler.pid"
    run_job profile 80 -m cProfile -o "$logs/host.prof" -m muzero train go9-gpu train.minutes=0.3 \
        run.dir="$scratch/runs/profile" "${overrides[@]}"
}

finish_stage() {
    trap '' INT TERM
    jobs -p | xargs -r kill 2>/dev/null # first, so that it starts no further job
    cat "$scratch"/*.pid 2>/dev/null | xargs -r kill 2>/dev/null
    for metrics in "$scratch"/runs/*/metrics.jsonl; do
        [ -f "$metrics" ] && cp "$metrics" "$logs/$(basename "$(dirname "$metrics")").jsonl"
    done
    nvidia-smi --query-gpu=name --format=csv,noheader >"$logs/device.txt" 2>/dev/null
    "$python" benchmarks/gpu_summary.py "$logs" | tee "$output_directory/summary.txt"
    local status=$?
    tar -czf "$output_directory/logs.tar.gz" -C "$scratch" logs
    rm -rf "$scratch"
    exit "$status"
}
trap finish_stage EXIT
trap exit INT TERM

run_stage() {
    case $stage in
    all)
        run_tests &
        for preset in go9-gpu go-gpu atari atari-100k; do
            TORCHINDUCTOR_COMPILE_THREADS=4 train_preset "$preset" 330 "$preset" 1 &
        done
        wait
        time_go9
        ;;
    tests) run_tests "$@" ;;
    timing) time_go9 ;;
    train)
        train_preset train 530 go9-gpu 7
        cp "$scratch/runs/train/model.safetensors" "$output_directory"
        ;;
    100k)
        local run=${RUN:-runs/gpu-100k}
        run_job 100k 450 -m muzero train atari-100k run.dir="$run" "${overrides[@]}" --continue
        cp "$run/metrics.jsonl" "$logs/100k.jsonl"
        if grep -q '^0 ' "$logs/100k.status"; then
            run_job score 80 -m muzero eval "$run" --episodes 16 --json
            cat "$logs/score.log"
        fi
        ;;
    esac
}
run_stage "$@" & # in the background, since bash runs no trap while it waits for a foreground command
wait
