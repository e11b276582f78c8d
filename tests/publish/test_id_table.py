import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardline.formats.transform import Recipe, Tokens, Vocabulary
from shardline.publish import id_table

TOKENS = st.lists(st.text('a\té"e\u0301\n', min_size=1, max_size=2), unique=True, max_size=12)


def recipe_of(tokens):
    columns = {name: {"transform": "vocabulary"} for name in tokens}
    vocabularies = {name: Vocabulary("", 2, len(found.tokens), found.sha256) for name, found in tokens.items()}
    return Recipe(columns, "UTC", None, "", {}, vocabularies, {name: name for name in tokens})


@given(TOKENS, TOKENS, st.integers(0, 12), st.integers(0, 12))
def test_an_extended_table_has_the_lines_of_a_new_one(tmp_path_factory, first, second, one, other):
    extended, new = (tmp_path_factory.getbasetemp() / name for name in ("extended", "new"))
    before = {"a": Tokens.of(first[:one]), "b": Tokens.of(second[:other])}
    after = {"a": Tokens.of(first), "b": Tokens.of(second)}
    id_table.write_table(extended, recipe_of(before), before)
    id_table.extend_table(extended, recipe_of(before), recipe_of(after), after)
    id_table.write_table(new, recipe_of(after), after)
    lines = sorted(extended.read_bytes().splitlines())
    assert lines == sorted(new.read_bytes().splitlines())
    assert len({line.split(b"\t")[0] for line in lines}) == len(lines)
    narrow = id_table.narrowed(io.BytesIO(new.read_bytes()), [id_table.key_of("1:", token) for token in second[:3]])
    assert sorted(int(line.split(b"\t")[1]) for line in narrow.splitlines()) == [-1, *range(2, 2 + len(second[:3]))]


def test_keys_that_differ_only_where_no_mark_looks_are_told_apart():
    keys = [f"0:{'a' * 20}{number:03d}{'b' * 80}" for number in range(1000)]
    table = "".join(f"{key}\t{number}\n" for number, key in enumerate(keys)).encode()
    assert id_table.narrowed(io.BytesIO(table), keys[7:8]).splitlines()[1:] == [f"{keys[7]}\t7".encode()]


@pytest.mark.heavy
def test_a_graph_frees_its_table(project):
    import tensorflow as tf

    from shardline.publish.convert import worker
    from shardline.store import open_store

    project.declare({"name": {"type": "string", "transform": "vocabulary"}}).drop("a.csv", "name", "a", "b")
    project.run()
    graph = worker.load_graph(open_store(str(project.dataset)), project.manifest()["transform"]["id"])
    handle = graph._model.resources[0].resource_handle
    assert tf.raw_ops.LookupTableSizeV2(table_handle=handle) == 3
    worker._load.cache_clear()
    del graph
    with pytest.raises(tf.errors.OpError):
        tf.raw_ops.LookupTableSizeV2(table_handle=handle)
