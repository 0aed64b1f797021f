"""What Sweeper assumes of CUDA. Each case needs a process in which CUDA has not yet started."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
IMPORTS = "import os, torch\nfrom trainables import context, cuda, global_random\n"


def run(program, **variables):
    command = [sys.executable, "-c", IMPORTS + textwrap.dedent(program)]
    root, env = Path(__file__).parents[2], os.environ | variables
    done = subprocess.run(command, capture_output=True, text=True, cwd=root, env=env, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[-1]


def test_a_failed_kernel_ruins_its_process_and_not_the_next_fork():
    program = """
        cuda.set_up()
        assert context.device() == "cuda" and not cuda.is_started()
        codes = []
        for index in (7, 0):
            if not (child := os.fork()):
                try:
                    torch.zeros(3, device="cuda")[torch.tensor([index], device="cuda")]
                finally:
                    os._exit(cuda.is_broken() + 2 * (not cuda.is_started()))
            codes.append(os.waitstatus_to_exitcode(os.wait()[1]))
        print(codes, cuda.problem())
    """
    assert run(program, PYTORCH_NVML_BASED_CUDA_CHECK="1") == "[1, 0] None"


def test_the_generator_resumes_although_cuda_starts_only_later(tmp_path):
    draw = "print(torch.rand(3, device='cuda').tolist())"
    first = f"""
        global_random.seed(1)
        torch.rand(5, device="cuda")
        torch.save(global_random.state(), {str(tmp_path / "state")!r})
        {draw}
    """
    resumed = f"""
        global_random.seed(1)
        global_random.restore(torch.load({str(tmp_path / "state")!r}, weights_only=False))
        {draw}
    """
    assert run(first) == run(resumed)


def test_convolutions_are_float32_and_gradients_repeat():
    program = """
        cuda.set_up()
        images, kernel = torch.randn(64, 64, 28, 28), torch.randn(64, 64, 3, 3)
        exact = torch.conv2d(images.double(), kernel.double())
        images, kernel = images.cuda(), kernel.cuda().requires_grad_()
        found = torch.conv2d(images, kernel)
        assert (found.cpu() - exact).norm() < 2e-5 * exact.norm()  # TF32 gives about 3e-4.
        gradients = [
            torch.autograd.grad(torch.conv2d(images, kernel).square().sum(), kernel)[0]
            for _ in range(5)
        ]
        assert all(map(gradients[0].equal, gradients))
        print(cuda.settings())
    """
    assert run(program) == "TF32 off, may vary"


def test_cards_that_were_hidden_for_a_while_can_be_used_afterwards():
    program = """
        before, os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0"), ""
        hidden = torch.cuda.is_available(), torch.cuda.device_count()
        os.environ["CUDA_VISIBLE_DEVICES"] = before
        print(hidden, cuda.problem())
    """
    assert run(program, PYTORCH_NVML_BASED_CUDA_CHECK="1") == "(False, 0) None"


def test_a_lack_of_memory_is_recognised_and_leaves_the_context_sound():
    program = """
        try:
            torch.empty(2**42, device="cuda")
        except Exception as error:
            print(cuda.is_out_of_memory(error), cuda.is_broken())
    """
    assert run(program) == "True False"
