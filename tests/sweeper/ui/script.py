"""A quick training script. It fails, diverges or waits where its arguments say so."""

import argparse
import base64
import json
import math
import os
import random
import time

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJ"
PNG += "AAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="

parser = argparse.ArgumentParser()
parser.add_argument("--method", default="adam")
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--gate", default="")
parser.add_argument("--seed", type=int)
args = parser.parse_args()

luck = random.Random(f"{args.method} {args.lr} {args.seed}")
floor = (0.3 if args.method == "adam" else 0.4) + luck.gauss(0, 0.02)
for epoch in range(12):
    loss = floor + math.exp(-epoch * args.lr**0.5) + luck.gauss(0, 0.01)
    print(json.dumps({"epoch": epoch, "val_loss": loss, "val_acc": 1 - loss / 2}), flush=True)
    if epoch == 5 and args.lr > 0.5 and args.method != "adam" and args.seed < 2:
        raise RuntimeError("<b>out of memory</b>")
    while args.gate and (epoch, args.seed) == (5, 2) and not os.path.exists(args.gate):
        time.sleep(0.1)
folder = os.environ["SWEEPER_RUN_DIR"]
with open(f"{folder}/page.html", "w") as file:
    file.write("<script>document.title = 'ran'</script>")
with open(f"{folder}/sample.png", "wb") as file:
    file.write(base64.b64decode(PNG))
