"""Messages and labels in Chinese."""

import ast
import copy
import functools
import html
import pickle
import re
import string
import warnings
from importlib import resources
from pathlib import Path

import pytest
import torch

import npulab as lab
import pictures
from npulab import language
from npulab.course import catalogs, translation
from npulab.language import capitalized, join, listed, plural, tr, translate
from npulab.system import isolate
from npulab.usercode.location import Location
from npulab.views import style
from snippets import define

CATALOG = [entry for entry in translation.read_catalog("messages", "zh") if entry.id]
CHINESE = {entry.id: entry.string[0] if entry.pluralizable else entry.string for entry in CATALOG}
PROSE = re.compile(r"(?<![\w.=/-])[A-Za-z']{2,}[,:]? (?:a |[\d.]+ )*[a-z]{2,}(?![\w(=]|[.-]\w)")
"""Two English words in a row."""
COPY = """
@triton.jit
def load(x_ptr, result):
    i = tl.program_id(0) * 8 + tl.arange(0, 8)
    tl.store(result + i, tl.load(x_ptr + i))  # the result

def fn(x):
    out = torch.empty(12)
    load[(2,)](x, out)
    return out
"""


@pytest.fixture(autouse=True)
def chinese(monkeypatch):
    monkeypatch.setenv(language.VARIABLE, "zh")


def fields(message_id):
    """Each name, with its format and its conversion."""
    return {field[1:] for field in string.Formatter().parse("".join(message_id)) if field[1] is not None}


@functools.cache
def nodes():
    """Every call and f-string of the library, the diagrams and the exercises, with its place."""
    folders = (Path(str(resources.files(package))) for package in ("npulab", "npulab_lessons"))
    return [
        (f"{file.relative_to(folder.parent)}:{node.lineno}", node)
        for folder in folders
        for file in sorted(folder.rglob("*.py"))
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Call | ast.JoinedStr)
    ]


def callee(node):
    return (
        getattr(node.func, "id", None) or getattr(node.func, "attr", "") if isinstance(node, ast.Call) else ""
    )


def test_the_catalog_has_each_message_and_no_other():
    assert set(catalogs.message_ids()) ^ CHINESE.keys() == set(), "run `make translations`"
    assert [entry.id for entry in CATALOG if entry.fuzzy or not CHINESE[entry.id]] == []


def test_a_translation_keeps_its_values_and_its_code():
    code = re.compile(r"`[^`]+`|\b(?:tl|lab|pypto)\.\w+", re.ASCII)
    for message_id, chinese in CHINESE.items():
        english = message_id if isinstance(message_id, str) else message_id[1]
        assert fields(chinese) == fields(english), english
        assert set(code.findall(english)) <= set(code.findall(chinese)), english


def test_a_message_is_a_literal_that_the_extractor_finds():
    for place, node in nodes():
        if callee(node) in ("tr", "plural"):
            forms = tuple(getattr(form, "value", None) for form in node.args[:2])
            assert (forms if callee(node) == "plural" else forms[0]) in CHINESE, place


def test_a_message_gets_a_value_for_each_field():
    """Many messages belong to rare errors, where a missing value would hide the error."""
    for place, node in nodes():
        if callee(node) == "plural":
            forms, given = node.args[:2], {"count"}
        elif callee(node) == "format" and callee(getattr(node.func, "value", None)) == "tr":
            forms, given = node.func.value.args, set()
        else:
            continue
        needed = {re.match(r"\w*", name)[0] for name, _, _ in fields(form.value for form in forms)}
        assert needed | given == {keyword.arg for keyword in node.keywords} | given, place


def plain_prose(node):
    """Whether an expression gives English that is no message."""
    match node:
        case ast.Constant(value=str(text)):
            return bool(PROSE.search(text))
        case ast.JoinedStr(values=parts) | ast.List(elts=parts) | ast.BoolOp(values=parts):
            return any(map(plain_prose, parts))
        case ast.BinOp(left=one, right=other) | ast.IfExp(body=one, orelse=other):
            return plain_prose(one) or plain_prose(other)
    return False


def test_prose_that_a_notebook_shows_is_a_message():
    shows = {
        "KernelError",
        "CompiledError",
        "ProfileError",
        "Unavailable",
        "Case",
        "Exercise",
        "join",
        "format",
    }
    shows |= {"note", "folded", "img", "paragraph", "blank", "cell", "label"}
    shows |= {"text", "annotate", "suptitle", "supxlabel", "set_title", "set_xlabel", "set_ylabel"}
    for_a_terminal = ("npulab/cli/", "npulab/install/", "npulab/pretend/", "npulab/testing/")
    assert [
        place
        for place, node in nodes()
        if callee(node) in shows
        and not place.startswith(for_a_terminal)
        and (callee(node) != "join" or isinstance(node.func, ast.Name))
        and any(
            map(
                plain_prose,
                [
                    *node.args,
                    *(each.value for each in node.keywords if each.arg not in ("loc", "textcoords")),
                ],
            )
        )
    ] == []


def test_no_message_is_made_plain_where_it_is_made():
    def loses_messages(node):
        is_str_join = callee(node) == "join" and isinstance(getattr(node.func, "value", None), ast.Constant)
        return is_str_join or isinstance(node, ast.JoinedStr)

    assert [
        place
        for place, node in nodes()
        if loses_messages(node) and {"tr", "plural"} & set(map(callee, ast.walk(node)))
    ] == []


def test_a_message_is_its_english_text():
    programs = [plural("{count:,} program", "{count:,} programs", count) for count in (1, 2000)]
    message = capitalized(tr("at least {time}").format(time=listed(programs))) + "!"
    assert message == f"{message}" == "At least 1 program and 2,000 programs!"
    assert translate(message) == "至少 1 个程序实例和 2,000 个程序实例!"
    for other in ("en", "fr"):
        with language.using(other):
            assert translate(message) == message


def test_lines_are_listed_in_chinese():
    lines = [Location("<cell>", line) for line in (3, 7, 9)]
    assert translate(listed(lines[:1])) == "第 3 行"
    assert translate(listed(lines[:2])) == "第 3 行和第 7 行"
    assert translate(listed(lines)) == "第 3 行、第 7 行和第 9 行"


def test_joined_sentences_have_a_space_only_in_english():
    sentence = tr("This version gives only the total.")
    both = join(" ", [sentence, "", sentence])
    assert both == f"{sentence} {sentence}"
    assert translate(both) == 2 * translate(sentence) != 2 * sentence


def test_a_message_keeps_the_values_that_it_was_made_with():
    values = [1]
    message = tr("at least {time}").format(time=values)
    values.append(lambda: "pickle refuses this")
    assert translate(copy.deepcopy(pickle.loads(pickle.dumps(message)))) == "至少 [1]"


def test_an_error_from_a_child_process_is_still_translated():
    def fail():
        raise lab.KernelError("limit", tr("at least {time}").format(time=tr("one element")))

    with pytest.raises(lab.KernelError, match=r"^at least one element$") as caught:
        isolate.run(fail, isolate.Limits(60))
    assert caught.value._render_traceback_()[1:] == ["至少一个元素"]


@pytest.mark.parametrize(
    "text", ["out of bounds", "program 3", "{0} and {time}", "{", "100%s", "我的。 名字"]
)
def test_a_learners_text_stays_as_it_is(text):
    assert translate(text) == text
    assert translate(tr("Bottleneck: {cause}").format(cause=text)) == f"瓶颈：{text}"
    assert translate(text + "\n" + tr("out of bounds")) == f"{text}\n越界"


def test_an_error_is_shown_in_chinese_and_keeps_its_kind_its_text_and_the_learners_names():
    with pytest.raises(lab.KernelError) as caught:
        lab.check(define(COPY)["fn"], lambda x: x[:12], torch.ones(16))
    assert caught.value.kind == "out-of-bounds" and str(caught.value).startswith("Program 1 stores to result")
    assert caught.value._render_traceback_()[1:] == [
        "程序实例 1 向 result 的索引 12 处存储，但 result 只有 12 个元素。它的 8 个有效通道中有 4 个越界。",
        "    第 5 行: tl.store(result + i, tl.load(x_ptr + i))  # the result",
        "请给这次存储加上掩码来屏蔽这些通道，例如 mask=offsets < n。"
        "如果每个通道都应当在范围之内，请检查偏移量和块的大小：偏移量从 8 到 15。",
    ]


def english_in(texts):
    """But for quoted lines of code."""
    lines = (re.sub(r"(第 \d+ 行[:：]|^ *\d+ ).*", "", line) for text in texts for line in text.splitlines())
    return [line for line in lines if PROSE.search(line)]


@pytest.mark.parametrize(
    ("right", "wrong", "kind"),
    [
        ("load[(2,)]", "load[(1,)]", "unwritten-output"),
        ("x_ptr + i))", "x_ptr + i) + 1)", "mismatch"),
        ("result + i,", "result + i % 8,", "race"),
        ("tl.arange(0, 8)", "tl.arange(0, 2**17)", "ub-overflow"),
        ("x_ptr + i))", "x_ptr + i - 1))", "out-of-bounds"),
        ("return out", "return out[:3]", "mismatch"),
    ],
)
def test_a_typical_error_has_no_english(right, wrong, kind):
    source = COPY.replace("empty(12)", "empty(16)").replace(right, wrong)
    with pytest.raises(lab.KernelError) as caught:
        lab.check(define(source)["fn"], torch.clone, torch.arange(16.0))
    assert caught.value.kind == kind and english_in([str(caught.value)])
    assert english_in(caught.value._render_traceback_()[1:]) == []


@pytest.mark.parametrize("call", ["trace", "simulate", "compile_for_npu", "profile"])
def test_a_typical_result_has_no_english(call):
    fn = define(re.sub(r" load\b", " copy_kernel", COPY).replace("empty(12)", "empty(16)"))["fn"]
    result = getattr(lab, call)({"fn": fn} if call == "profile" else fn, torch.ones(16))
    texts = [text for figure in pictures.figures(result) for text in pictures.texts(figure)]
    if call == "compile_for_npu":
        texts += html.unescape(re.sub(r"<[^>]*>", "\n", pictures.html(result.summary))).splitlines()
    assert texts and english_in(texts) == []


def test_a_picture_has_chinese_labels_and_no_missing_character():
    (figure,) = pictures.figures(lab.trace(define(COPY)["fn"], torch.ones(16)))
    assert "fn：哪个程序实例访问了哪个元素" in pictures.texts(figure)
    with warnings.catch_warnings(action="error"), style.figure() as figure:
        figure.text(0, 0, "".join({letter for text in CHINESE.values() for letter in text} - {"\n"}))
        style.png(figure)


def test_a_learners_labels_stay_as_typed():
    x = torch.ones(64)
    (figure,) = pictures.figures(
        lab.profile({"8×8 tiles": torch.neg, "load": torch.abs, "我的 $a$": torch.exp}, x)
    )
    assert {"8×8 tiles", "load", "我的 $a$"} <= set(pictures.texts(figure))
