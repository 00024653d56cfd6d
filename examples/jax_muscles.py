"""A quadruped with 16 muscles learns to cross a heightfield, by evolution strategies in JAX."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

import worldbatch as wb
from worldbatch.adapters.jax import Data, JaxPhysics

WORLDS = 64
GENERATIONS = 30
STEPS = 75  # of 40 ms
NOISE = 0.3
LEARNING_RATE = 0.6

LEG = """<body pos="{x} {y} 0"><joint name="hip{leg}"/><geom fromto="0 0 0 -0.05 0 -0.11"/>
<body pos="-0.05 0 -0.11"><joint name="knee{leg}"/><geom fromto="0 0 0 0.05 0 -0.11"/>
</body></body>"""
MUSCLE = '<muscle joint="{}{}" gear="{}" force="200" lengthrange="-0.025 0.025"/>'


def build_model() -> mujoco.MjModel:
    hips = [(x, y) for x in (0.2, -0.2) for y in (0.14, -0.14)]
    legs = "".join(LEG.format(leg=leg, x=x, y=y) for leg, (x, y) in enumerate(hips))
    muscles = "".join(
        MUSCLE.format(joint, leg, arm)
        for leg in range(4)
        for joint in ("hip", "knee")
        for arm in (0.03, -0.03)  # a flexor and an extensor
    )
    model = mujoco.MjModel.from_xml_string(f"""<mujoco><option timestep="0.005"/>
    <default><joint axis="0 1 0" range="-45 45" stiffness="8" damping="0.2" armature="0.01"/>
    <geom type="capsule" size="0.02" conaffinity="0"/></default>
    <asset><hfield name="bumps" nrow="64" ncol="64" size="8 8 0.04 0.1"/></asset>
    <worldbody><geom type="hfield" hfield="bumps" conaffinity="1"/>
    <body pos="0 0 0.28"><freejoint/><geom type="box" size="0.2 0.1 0.03" mass="3"/>{legs}</body>
    </worldbody><actuator>{muscles}</actuator></mujoco>""")
    model.hfield_data[:] = np.random.default_rng(0).random(model.nhfielddata)
    return model


model = build_model()
physics = JaxPhysics(wb.rigid.Simulation(model, WORLDS))


def observe(data: Data) -> jax.Array:
    phase = 2 * jnp.pi * 2.5 * data.time
    clock = jnp.array([jnp.sin(phase), jnp.cos(phase)])
    return jnp.concatenate([data.qpos[4:], 2 * clock])


def distance(weights: jax.Array, start: jax.Array) -> jax.Array:
    """Return how far a linear policy takes one robot along x."""

    def control(data: Data, _: None) -> tuple[Data, None]:
        excitations = jax.nn.sigmoid(weights @ observe(data) - 1)
        return physics.step(data.replace(ctrl=excitations), 8), None

    data = physics.make_data()
    data = data.replace(qpos=data.qpos.at[:2].set(start))
    data, _ = jax.lax.scan(control, data, length=STEPS)
    return jnp.subtract(data.qpos[0], start[0])


@jax.jit
def generation(weights: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Try antithetic pairs of perturbations, each pair from a spot of its own."""
    noise_key, start_key = jax.random.split(key)
    noise = jax.random.normal(noise_key, (WORLDS // 2, *weights.shape))
    noise = jnp.concatenate([noise, -noise])
    spots = jnp.tile(jax.random.uniform(start_key, (WORLDS // 2, 2), minval=-2, maxval=2), (2, 1))
    distances = jax.vmap(distance)(weights + NOISE * noise, spots)
    gradient = jnp.tensordot(jax.nn.standardize(distances), noise, 1) / WORLDS
    return weights + LEARNING_RATE * gradient, distances.mean()


if __name__ == "__main__":
    weights = jnp.zeros((model.nu, len(observe(physics.make_data()))))
    for key in jax.random.split(jax.random.key(0), GENERATIONS):
        weights, mean = generation(weights, key)
        print(f"{mean:.2f} m")
