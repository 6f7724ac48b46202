"""Streams of steps in plain Python. A step is `(observation, reward, successor)`."""

CONTINUE, TERMINATE, INTERRUPT = range(3)


def take_episodes(steps, count):
    for step in steps:
        if count == 0:
            return
        yield step
        count -= step[2] != CONTINUE


def take_aligned_steps(steps, min_steps, slack):
    for taken, step in enumerate(steps if min_steps else [], start=1):
        yield step
        if taken == min_steps + slack or (taken >= min_steps and step[2] != CONTINUE):
            return


def full_steps(steps, final_observation):
    """Adds its next observation to each step that has one."""
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        if step[2] != CONTINUE:
            yield *step, final_observation(step[0])
        elif following is not None:
            yield *step, following[0]


def episodes(steps):
    """The rewards of each finished episode."""
    rewards = []
    for _, reward, successor in steps:
        rewards.append(reward)
        if successor != CONTINUE:
            yield rewards
            rewards = []
