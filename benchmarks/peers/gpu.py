"""The GPU peers: PyTorch with whole steps in a CUDA graph, and JAX's `scan`. All use full float32 and data on the GPU.

Each builder returns a function that trains on a (step_count, batch_size) array of sample indices and then synchronizes.
cuDNN and XLA select algorithms by timing them, so a builder holds `gpu_lock` while they do.
"""

import os

from benchmarks.workloads import table_ensemble as ensemble

STEPS_PER_REPLAY = 20


def capture_pytorch_steps(training_state, batch_size, gpu_lock, is_compiled, after_update=lambda: None):
    """`training_state` is (loss function of samples and labels, optimizer, x, y)."""
    import torch

    compute_loss, optimizer, x, y = training_state
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    for group in optimizer.param_groups:
        if "capturable" in group:
            group["capturable"] = True
        if is_compiled:  # Inductor generates its own optimizer kernel from the foreach implementation
            group.update(fused=False, foreach=True)

    def compute_batch_loss(indices):
        return compute_loss(x[indices], y[indices])

    def update_weights():
        optimizer.step()
        after_update()

    if is_compiled:
        torch.compiler.reset()
        compute_batch_loss = torch.compile(compute_batch_loss, dynamic=False, options={"layout_optimization": False})
        update_weights = torch.compile(update_weights, dynamic=False)
    static_indices = torch.zeros((STEPS_PER_REPLAY, batch_size), dtype=torch.int64, device="cuda")

    def run_steps(step_count):
        for indices in static_indices[:step_count]:
            optimizer.zero_grad()
            compute_batch_loss(indices).backward()
            update_weights()

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        # Compiling needs no lock. cuDNN's choices for deterministic calls are cached apart from the timed ones.
        torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = False, True
        run_steps(2)
        torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = True, False
        with gpu_lock:
            run_steps(2)
            stream.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        run_steps(STEPS_PER_REPLAY)

    def train(batches):
        for indices in torch.from_numpy(batches).cuda().split(STEPS_PER_REPLAY):
            static_indices.copy_(indices)
            graph.replay()
        torch.cuda.synchronize()

    train.captured_tensors = run_steps  # the graph holds no reference to the weights or the data
    return train


def build_pytorch_network(network, x, y, gpu_lock, is_compiled):
    from benchmarks.peers.pytorch import build_training_state

    return capture_pytorch_steps(build_training_state(network, x, y, "cuda"), network.batch_size, gpu_lock, is_compiled)


def build_pytorch_ensemble(x, y, gpu_lock, is_compiled):
    import torch
    from torch.nn import functional

    weights = {name: torch.tensor(value).cuda().requires_grad_() for name, value in ensemble.create_weights().items()}
    constants = [torch.tensor(value).cuda() for value in ensemble.create_constants()]
    parameters = list(weights.values())
    averages = [weight.detach().clone() for weight in parameters]

    def activate(h, layer_index):
        return functional.dropout(h.relu(), ensemble.DROPOUT)

    def compute_loss(rows, labels):
        logits = ensemble.compute_member_logits(torch, weights, constants, rows, activate).flatten(0, 1)
        labels = labels.repeat(ensemble.MEMBER_COUNT)
        return functional.cross_entropy(logits, labels, label_smoothing=ensemble.LABEL_SMOOTHING)

    def update_averages():
        with torch.no_grad():
            torch._foreach_lerp_(averages, parameters, 1 - ensemble.AVERAGE_DECAY)

    optimizer = torch.optim.AdamW(parameters, ensemble.LEARNING_RATE, fused=True)
    state = compute_loss, optimizer, torch.tensor(x).cuda(), torch.tensor(y).cuda()
    return capture_pytorch_steps(state, ensemble.BATCH_SIZE, gpu_lock, is_compiled, update_averages)


def build_pytorch_backbone(name, x, y, batch_size, gpu_lock, is_compiled, memory_format):
    """Batch normalization keeps its statistics, as in glassnet."""
    import timm
    import torch

    memory_format = getattr(torch, memory_format)
    network = timm.create_model(name, num_classes=int(y.max()) + 1).eval().to("cuda", memory_format=memory_format)

    def compute_loss(images, labels):
        images = (images.permute(0, 3, 1, 2) / 255 - 0.45) / 0.225
        return torch.nn.functional.cross_entropy(network(images.contiguous(memory_format=memory_format)), labels)

    optimizer = torch.optim.Adam(network.parameters(), 1e-5, fused=True)
    state = compute_loss, optimizer, torch.tensor(x).cuda(), torch.tensor(y).cuda()
    return capture_pytorch_steps(state, batch_size, gpu_lock, is_compiled)


def import_jax_peer():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    from benchmarks.peers import jax as jax_peer

    jax.config.update("jax_default_matmul_precision", "highest")
    if jax.default_backend() != "gpu":
        raise RuntimeError('JAX finds no GPU. Install it with: pip install "jax[cuda13]"')
    return jax_peer
