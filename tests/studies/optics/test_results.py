"""correction.madx, applied in MAD-X."""

from pathlib import Path

import numpy as np
import pytest

from tests.support.fodo_ring import run_optics


def test_a_model_of_thin_lenses_is_corrected():
    madx = pytest.importorskip("cpymad.madx").Madx(stdout=False)
    lenses = "".join(
        f"q{index}: multipole, knl={{0, {0.026 * (-1) ** index}}}; bpm{index}: monitor;" for index in range(42)
    )
    madx.input(f"{lenses} d: drift, l=50; ring: line=({','.join(f'q{index},bpm{index},d' for index in range(42))});")
    madx.input("beam; use, period=ring;")
    model = madx.twiss().dframe()
    madx.input("q8, knl={0, 0.027};")
    assert run_optics(model=model, measurement=madx.twiss().dframe()).summary["located"] == ["Q8"]
    madx.call(str(Path("out/correction.madx").absolute()))
    np.testing.assert_allclose(madx.twiss().betx, model["betx"], rtol=1e-3)


@pytest.mark.parametrize("definition", ["quadrupole, l=2, k1={k1}", "multipole, knl={{0, 2 * ({k1})}}"])
def test_magnets_that_share_a_name_are_corrected(definition):
    madx = pytest.importorskip("cpymad.madx").Madx(stdout=False)
    madx.input(f"qf: {definition.format(k1=0.013)}; qd: {definition.format(k1=-0.013)}; d: drift, l=50;")
    madx.input("".join(f"bpm{index}: monitor;" for index in range(42)))
    cells = ",".join(f"{'qd' if index % 2 else 'qf'},bpm{index},d" for index in range(42))
    madx.input(f"ring: line=({cells}); beam; use, period=ring;")
    model = madx.twiss().dframe()
    madx.input("select, flag=error, range=qf[5]; efcomp, dkn={0, 0.001};")
    measurement = madx.twiss().dframe()
    assert np.abs(measurement["betx"] / model["betx"] - 1).max() > 0.02
    assert run_optics(model=model, measurement=measurement).summary["located"] == ["QF:5"]
    madx.call(str(Path("out/correction.madx").absolute()))
    np.testing.assert_allclose(madx.twiss().betx, model["betx"], rtol=1e-3)
