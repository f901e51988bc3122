import shutil
from pathlib import Path

import pytest
from fairseq.data import data_utils, indexed_dataset

from fairseq_coherence.errors import UserError


@pytest.mark.parametrize("cut", ["bin", "idx"])
def test_fairseqs_own_loader_refuses_a_cut_file(tmp_path, cut):
    for ending in ("bin", "idx"):
        whole = Path(__file__).parents[1] / f"fixtures/v1/recipes/train.source-target.target.{ending}"
        shutil.copy(whole, tmp_path / f"train.{ending}")
    path = tmp_path / f"train.{cut}"
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(UserError, match=f"train.{cut} is cut short"):
        data_utils.load_indexed_dataset(str(tmp_path / "train"))


def test_a_split_without_lines_is_named(tmp_path):
    indexed_dataset.make_builder(f"{tmp_path}/test.bin", "mmap", 9).finalize(f"{tmp_path}/test.idx")
    with pytest.raises(UserError, match="test.bin is empty"):
        data_utils.load_indexed_dataset(str(tmp_path / "test"))
