from soak import soak


def test_a_short_soak():
    assert soak(requests=3000, streams=1000, waves=2, seconds=600)["requests"] == 3000
