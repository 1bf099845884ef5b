import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archsim import InputError
from archsim.serving.arrivals import read_arrivals


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("arrivals") / "a.csv"

    def of(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_arrivals(path)

    return of


@pytest.mark.parametrize(
    "text",
    [
        "time,prompt,output\n0,1200,7\n1.5,30,2\n",
        "0,1200,7\n1.5,30,2",
        "Requests of Monday\n\n0,1200,7\n1.5,30,2",
        "Time;;\r\n\r\nOutput length;Arrival time (s);Prompt length\r\n2,0;11,5;30\r\n;;\r\n7;10;1,2E+03\r\n",
        "time_ms\tinput_tokens\tgenerate\tuser\n500\t1200\t7\tann\n2000\t30\t2\tbo\n".encode("utf-16"),
        "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 23:59:59.1234560,1200,7\n2023-11-17 00:00:00.6234560,30,2",
        "Timestamp,Model,Request tokens,Response tokens,Total tokens\n5,a,1200,7,1207\n6.5,a,30,2,32",
        "arrived_at,num_prefill_tokens,num_decode_tokens\n1700000000.1,1200,7\n1700000001.6,30,2",
        "t,prompt,output\n9:00:59,1200,7\n9:01:00.5,30,2",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    assert read(text) == ([0, 1.5], [1200, 30], [7, 2], 2)


def test_a_column_may_be_left_out(read):
    assert read("prompt,output\n3,4\n") == (None, [3], [4], 1)
    assert read("time\n3\n4\n") == ([0, 1], None, None, 2)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no column"),
        ("time,prompt,output\n", "has 0 requests"),
        ("when,question,reply\n1,2,3", "no column"),
        ("time,prompt,reply\n1,2,3", "'reply' is unknown"),
        ("time,prompt,input,output\n1,2,3,4", "both prompt and input"),
        ("time,prompt,output\n0,2,3\n-1,2,3", "a.csv:3: the time is '-1'"),
        ("# a comment\ntime,prompt,output\n#DIV/0!,2,3", "a.csv:3: the time is '#DIV/0!'"),
        ("time,prompt,output\nnan,2,3", "the time is 'nan'"),
        ("time,prompt,output\n01/02/2024,2,3", "the time is"),
        ("time,prompt,output\n0,2,3\n2024-01-02,2,3", "mix numbers and dates"),
        ("time;prompt;output\n0.5;2;3\n1,500;2;3", "one decimal mark"),
        ("time,prompt,output\n0,2.5,3", "prompt length is '2.5'"),
        ("time,prompt,output\n0,2,0", "output length is '0'"),
        ("time,prompt,output\n0,2", "output length is ''"),
        ("time,prompt,output\n0,1.000,3", "thousands or a decimal"),
        ("time,prompt,output\n0,1,024,3", "more cells"),
    ],
)
def test_a_fault_is_named(read, text, words):
    with pytest.raises(InputError, match=re.escape(words)):
        read(text)


@given(st.lists(st.lists(st.text('0159.,:-e ;T"', max_size=6), max_size=4), max_size=4), st.booleans())
def test_any_table_is_read_or_refused(read, rows, is_headed):
    try:
        found = read("time,prompt,output\n" * is_headed + "\n".join(map(",".join, rows)))
    except InputError:
        return
    assert found.times == sorted(found.times)
    assert (found.times[0], min(found.prompts + found.generates) >= 1) == (0, True)
