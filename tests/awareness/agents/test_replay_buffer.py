import torch

from gridfd.awareness.agents.replay_buffer import ReplayBuffer


def test_sample_batches_returns_consistent_transitions_from_latest_slots():
    # The decimal digits of each identifier are its slot, seed, agent and decision.
    slot, seed, agent, decision = torch.meshgrid(*map(torch.arange, (14, 2, 3, 4)), indexing="ij")
    identifiers = 1000 * slot + 100 * seed + 10 * agent + decision
    inputs = identifiers[..., None, None].float()
    buffer = ReplayBuffer(inputs[0], agent_count=3, capacity=5, size=8)
    for current in range(12):
        slots = torch.tensor([current])
        buffer.store_inputs(torch.arange(current, current + 3), inputs[current : current + 3])
        buffer.store_outcomes(buffer.get_indices(slots), identifiers[current], -identifiers[current].float())
        if current == 0:
            continue
        noise = torch.rand(1, 2, 2, 400, generator=torch.Generator().manual_seed(current))
        (batch,) = buffer.sample_batches(slots, noise)
        actions = batch.actions[:, 0]
        for field in (batch.inputs, -batch.rewards, batch.next_inputs - 1000):
            assert torch.equal(field.flatten(1).long(), actions)
        eligible = identifiers[max(current - 5, 0) : current].movedim(0, 2).flatten(2).flatten(0, 1)
        assert [set(row) for row in actions.tolist()] == [set(row) for row in eligible.tolist()]
