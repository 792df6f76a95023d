import csv
import io
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from flopwatt.core.measure.outcome import Outcome
from flopwatt.core.plan.cases import expand
from flopwatt.core.plan.shapes import read_shapes
from flopwatt.core.runner.results import RoundResults
from flopwatt.features.export.csv import to_csv
from flopwatt.output.document import Table
from flopwatt.output.results import run_document
from flopwatt.schema.errors import UserError
from flopwatt.schema.result import Status
from flopwatt.schema.run import Selection

CLEAN = "M,N,K\n1024,8,32\n16,2000,4\n"
IDS = ["gemm(m=1024,n=8,k=32)/fp32", "gemm(m=16,n=2000,k=4)/fp32"]


@pytest.fixture
def read(tmp_path):
    def cases(content, name="shapes.csv", **selection):
        file = tmp_path / name
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return expand(Selection(what=str(file), **selection))

    return cases


def ids(found):
    return [case.id for case in found.cases]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", " , ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", ",\n", "\n\n,,\n")),
        *(CLEAN.encode(code) for code in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
        'Shapes; M, N of the 12" board\n\n' + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "k,Size M,n (columns)\n32,1024,8\n4,16,2000",
        '# m,n,k\n# 1,2,3\n#4,5,6\n"1,024" ,8.0,3.2e+01\n16,2e3,4\n',
        "M;N;K\n1,024;8,0;32\n16;2\u00a0000;4\n",
        "M,N,K\n1024,8,32\nm,n,k\n16,2000,4\n",
        "name,M,N,K\n,(rows),(columns),-\na,1024,8,32\nb,16,2000,4\nTotal,1040,2008,36\n",
        "\x1b[1mM\x1b[0m,N,K\n\x1b[32m1024\x1b[0m,8\u200b,32\u200d\n16,2000,4\n",
        "M,K,N,Bias\n1024,32,8,8\n16,4,2000,\n",
        "M,N,K,A,B,BLOCK_M,outdtype\n1024,8,32,f32,f32,64,half\n16,2000,4\n",
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(read, content):
    assert ids(read(content)) == IDS


def test_a_tuning_table_gives_its_shapes_and_says_what_was_left_out(read):
    found = read(
        "gfx\tB\tM\tN\tK\toutdtype\tdtype\tkernelName\n"
        "a\t1\t4\t8\t16\ttorch.float32\ttorch.bfloat16\tx\n"
        "b\t\t4\t8\t16\ttorch.float16\tBF16\ty\n"
        "a\t2\t4\t8\t16\ttorch.float32\t\tz\n"
        "Total\n",
        "tuned.TSV",
    )
    assert ids(found) == ["gemm(m=4,n=8,k=16)/bf16", "gemm(m=4,n=8,k=16,batch=2)/fp32"]
    assert found.notes == (
        "tuned.TSV: ignored columns gfx, outdtype, kernelName.",
        "tuned.TSV: merged 1 repeated row; each shape runs once.",
        "tuned.TSV: passed over line 5, with no shape.",
        "tuned.TSV: took fp32 for the empty dtype of line 4.",
    )
    assert read(CLEAN).notes == ()


@pytest.mark.parametrize(
    ("headings", "cells", "precision"),
    [
        ("a_type,b_type,c_type,d_type", "f8_r,f8_r,bf16_r,bf16_r", "fp8"),
        ("D Type,A Type,B Type,Compute Type", "i32_r,i8_r,i8_r,c_i32_r", "int8"),
        ("AType,BType,CType,DType", "R_16BF,R_16BF,R_32F,R_32F", "bf16"),
        ("type_A,type_B", "CUDA_R_8F_E4M3,HIP_R_8F_E4M3_FNUZ", "fp8"),
        ("a_type,b_type,compute_type", "f32_r,f32_r,c_xf32_r", "tf32"),
        ("dtype,computeType", "CUDA_R_32F,CUBLAS_COMPUTE_32F_FAST_TF32", "tf32"),
        ("a_type,b_type,compute_type", "rocblas_datatype_f16_r,f16_r,f32_r", "fp16"),
        ("A,B,C,op_class,accum", "fe4m3:row,fe4m3:column,f16:row,tensorop,f32", "fp8"),
        ("A,B,op_class", "f32:column,f32:column,simt", "fp32"),
        ("dtype,q_dtype_a,q_dtype_w", "torch.bfloat16,torch.int8,torch.int8", "int8"),
        ("input_type,d_type", "f64_r,f32_r", "fp64"),
        ("d_type", "half", "fp16"),
        ("layer_type,A", "attention,7", "fp32"),
    ],
)
def test_the_precision_is_that_of_the_operands(read, headings, cells, precision):
    assert ids(read(f"m,n,k,{headings}\n4,8,16,{cells}\n")) == [f"gemm(m=4,n=8,k=16)/{precision}"]


@pytest.mark.parametrize(
    ("headings", "cells", "cause"),
    [
        ("a_type,b_type", "f16_r,f8_r", "a_type is 'f16_r' and b_type is 'f8_r'"),
        ("dtype,weight_dtype", "bf16,int8", "operands differ"),
        ("a_type,b_type", "bf8_r,bf8_r", "Unknown precision 'bf8_r'"),
        ("A,B", "cf32:row,cf32:row", "Unknown precision 'cf32:row'"),
        ("A,B,op_class", "f32:row,f32:row,tensorop", "op_class is 'tensorop'"),
        ("d_type,compute_type", "f16_r,f32_r", "Column 4 ('d_type') gives a type"),
        ("outdtype", "bf16", "Column 4 ('outdtype') gives a type"),
        ("Type", "H", "Column 4 ('Type') gives a type"),
        ("format", "mxfp4", "Column 4 ('format') gives a type"),
        ("function", "rocblas_hgemm", "Column 4 ('function') gives a type"),
    ],
)
def test_a_type_that_is_not_understood_needs_precision(read, headings, cells, cause):
    text = f"m,n,k,{headings}\n4,8,16,{cells}\n"
    with pytest.raises(UserError) as caught:
        read(text)
    assert cause in caught.value.cause and "--precision" in caught.value.remedy
    assert ids(read(text, precisions=("bf16",))) == ["gemm(m=4,n=8,k=16)/bf16"]


def test_a_benchmarks_log_gives_its_shapes_and_says_that_transposes_are_ignored(read):
    header = "transA,transB,batch_count,m,n,k,a_type,b_type,d_type,us"
    found = read(
        f"Device 0\n[0]:{header}\n    T,N,2,4,8,16,f16_r,f16_r,f32_r,9\n"
        f"Next one\n[1]:{header}\n    N,N,1,4,8,32,i8_r,i8_r,i32_r,9\n"
    )
    assert ids(found) == ["gemm(m=4,n=8,k=16,batch=2)/fp16", "gemm(m=4,n=8,k=32)/int8"]
    assert "ignored the transposes or layouts in columns transA, transB" in found.notes[2]
    assert "layouts in columns A, B" in read("m,n,k,A,B\n1,2,3,f16:row,f16:column").notes[-1]


def test_only_different_shapes_count_towards_the_limit(read, monkeypatch):
    monkeypatch.setattr("flopwatt.core.plan.shapes.MAX_CASES", 2)
    assert ids(read(CLEAN + "16,2000,4\n" * 3)) == IDS
    with pytest.raises(UserError, match="over 2 different shapes"):
        read(CLEAN + "1,1,1\n")


SIZE = st.integers(1, 10**7)
TYPES = {"f16_r": "fp16", "R_16BF": "bf16", "s8:row": "int8", "torch.float32": "fp32"}


@given(
    rows=st.lists(st.tuples(SIZE, SIZE, SIZE, SIZE, st.sampled_from(list(TYPES))), min_size=1),
    order=st.permutations(range(7)),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_written_list_reads_back(
    tmp_path_factory, rows, order, separator, quoting, end, encoding
):
    table = [("M", "N", "K", "batch", "a_type", "b_type", "d_type")]
    table += [(*row, row[-1], "f64_r") for row in rows]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=end)
    writer.writerows([row[at] for at in order] for row in table)
    file = tmp_path_factory.mktemp("shapes") / "s.csv"
    file.write_bytes(text.getvalue().encode(encoding))
    found = [(*sum(each.params.values(), ()), *each.asked) for each in read_shapes(file).entries]
    assert found == list(dict.fromkeys((*row[:4], TYPES[row[4]]) for row in rows))


CELL = st.one_of(st.sampled_from(["8", "1,024", "f16", "", '"', "#"]), st.text(max_size=4))


@given(st.lists(st.lists(CELL, max_size=5), max_size=4))
def test_any_text_gives_positive_sizes_or_a_refusal(tmp_path_factory, rows):
    file = tmp_path_factory.mktemp("shapes") / "s.csv"
    file.write_bytes("\n".join(["m,n,k,a_type", "1,2,3,f16", *map(",".join, rows)]).encode())
    with suppress(UserError):
        entries = read_shapes(file).entries
        assert entries[0].asked == ("fp16",)
        assert all(size >= 1 for each in entries for (size,) in each.params.values())


def test_precision_overrides_even_a_dtype_that_is_unknown(read):
    found = read("m,n,k,dtype\n4,8,16,nf4\n4,8,16,bf16\n", precisions=("half",))
    assert ids(found) == ["gemm(m=4,n=8,k=16)/fp16"]
    assert "--precision overrides column dtype" in found.notes[0]
    assert "merged 1 repeated row" in found.notes[1]


def test_names_follow_their_rows_into_one_case(read):
    layers = "".join(f"l{i},{i},8,16\n" for i in range(1, 7))
    (case,) = read("name,m,n,k\n" + layers, params={"m": ("2",)}).cases
    assert (case.id, case.label) == ("gemm(m=2,n=8,k=16)/fp32", "l1, l2, l3, l4 and 2 more")
    assert read(CLEAN).cases[0].label is None
    (case,) = read("name,m,n,k\nt\u00eate,1,2,3\nte\u0302te,1,2,3\n").cases
    assert case.label == "t\u00eate"


def test_a_name_that_is_not_utf8_is_reported(read):
    found = read("name,m,n,k\ntête,4,8,16\n".encode("cp1252"))
    assert ids(found) == ["gemm(m=4,n=8,k=16)/fp32"]
    assert "could not read the name on line 2" in found.notes[0]


def test_a_name_reaches_the_table_and_the_export(plan, tmp_path):
    (tmp_path / "s.csv").write_text("name,m,n,k\n=q,4,8,16\nv,4,8,16\n")
    made = plan(tmp_path / "s.csv", backends=("numpy",))
    results = RoundResults(made.run, made.items)
    results.add(made.items[0], Outcome(status=Status.UNSUPPORTED))
    run = replace(made.run, results=results.all())
    table = next(block for block in run_document(run) if isinstance(block, Table))
    assert table.groups[0].heading == "gemm(m=4,n=8,k=16)/fp32 [=q, v]"
    (row,) = csv.DictReader(io.StringIO(to_csv([run]).decode()))
    assert (row["case"], row["label"]) == ("gemm(m=4,n=8,k=16)/fp32", "'=q, v")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "It is empty"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"PK\x03\x04\x14\0\x06\0", ".xlsx workbook"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary file"),
        ("Shapes\nM;N;depth\n1;2;3\n", "no K column: line 2 names M, N, depth"),
        ("1,2,3\n", "No row names the columns"),
        ("M,N,K\n\n", "no shape below"),
        ("M,N,K,m\n1,2,3,4\n", "line 1: Columns 1 ('M') and 4 ('m') could both be m"),
        ("M,N,K,B,batch_size\n1,2,3,4,5\n", "could both be batch"),
        ("M,N,K,dtype\n1,2,3,nf4\n", "line 2: Unknown precision 'nf4'"),
        (CLEAN + "1.024,8,8\n", "line 4: M is '1.024', which is 1024 or 1.024"),
        (CLEAN + "8.000,8,8\n", "line 4: M is '8.000', which is 8000 or 8.000"),
        ("M;N;K\n8,000;8;8\n", "line 2: M is '8,000', which is 8000 or 8.000"),
        (CLEAN + "1.53E+05,8,8\n", "line 4: M is '1.53E+05', which may have been rounded"),
        (CLEAN + "1,536,8,8\n", "line 4: It has 4 cells, and the header names 3"),
        ("M,N,K,Bias\n8,8,8,\n1,536,8,8,\n", "line 3: It has 5 cells"),
        ("M,N,K,\n1,536,8,8\n", "line 2: It has 4 cells"),
        ("M,N,K,Bias\n1,024,8,8\n", "line 2: N is '024', which looks like the end"),
        (CLEAN + "8,8\n", "line 4: K is empty"),
        ("name,M,N,K\na,1,2,3\nb;4;5;6\n", "line 3: M is empty"),
        ('M,N,K,name\n1,2,3,"a\n4,5,6,b\n', "line 2: It is not valid CSV"),
        *(
            (f"{CLEAN}\n{cell},8,8\n", f"line 5: M is {cell!r}, not a whole number")
            for cell in ("0", "-8", "8.5", "4k", "#REF!", "1e999999999")
        ),
        (CLEAN + "1e30,8,8\n", "line 4: Parameter m cannot be"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(read, content, cause):
    with pytest.raises(UserError) as caught:
        read(content)
    assert "shapes.csv" in caught.value.cause
    assert cause in caught.value.cause


LAYERS = ["linear(m=8,n=16,k=32)/fp32", "linear(m=8,n=16,k=32,sparsity=2:4)/fp32"]


@pytest.mark.parametrize("cell", ["2:4", "2:04", "02:04:00", "2:04:00 AM", "'2:4"])
def test_a_sparsity_column_makes_layers_however_a_spreadsheet_saved_it(read, cell):
    found = read(f"M,N,K,Sparsity\n8,16,32,\n8,16,32,{cell}\n")
    assert ids(found) == LAYERS
    assert not any("ignored" in note for note in found.notes)


def test_a_list_runs_as_layers_where_the_flags_need_a_weight(read):
    assert ids(read("M,N,K\n8,16,32", params={"sparsity": ("none", "2:4")})) == LAYERS
    assert ids(read("M,N,K\n8,16,32", precisions=("int4",))) == ["linear(m=8,n=16,k=32)/int4"]


def test_a_sparsity_column_of_another_meaning_is_ignored(read):
    found = read("M,N,K,sparsity\n8,16,32,0.9\n")
    assert ids(found) == ["gemm(m=8,n=16,k=32)/fp32"]
    assert "ignored column sparsity" in found.notes[0]


@pytest.mark.parametrize(("row", "cause"), [("1,1:4", "sparsity is '1:4'"), ("2,", "batch is 2")])
def test_a_row_that_is_no_layer_is_refused_with_its_line(read, row, cause):
    with pytest.raises(UserError, match=f"line 3.*{cause}"):
        read(f"M,N,K,batch,sparsity\n8,16,32,1,2:4\n8,16,32,{row}\n")
