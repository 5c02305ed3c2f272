"""Spellings that a phrase search treats as equal, and those that it distinguishes."""

# ruff: noqa: RUF001

import pytest

from footage.speech.text import normalize_phrase


def contains_phrase(text, phrase):
    return any(
        f" {normalize_phrase(phrase, connector)}" in f" {normalize_phrase(text, connector)}"
        for connector in (" ", "")
    )


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("كَتَبَ الطَّالِبُ الدَّرْسَ", "كتب الطالب"),
        ("وصل إسماعيــل", "اسماعيل"),
        ("\u200fשָׁלוֹם עוֹלָם", "שלום"),
        ("كتاب علي", "کتاب علی"),
        ("می\u200cخواهم", "میخواهم"),
        ("ज़िंदगी", "जिंदगी"),
        ("Καλημέρα κόσμε", "ΚΑΛΗΜΕΡΑ"),
        ("la maison d\u2019Hélène", "helene"),
        ("İstanbul'da", "istanbul"),
        ("Diyarbak\u0131r", "DIYARBAKIR"),
        ("Wrocław, Tromsø, Đà Nẵng, Straße", "wroclaw tromso da nang strasse"),
        ("I don't read e-mail", "dont read email"),
        ("明天我们去北京", "北京"),
        ("ﾃﾚﾋﾞを見る", "テレビ"),
        ("ฉันชอบกินข้าว", "กินข้าว"),
        ("ខ្ញុំទៅផ្សារ", "ផ្សារ"),
        ("ຂ້ອຍໄປຕະຫຼາດ", "ຕະຫຼາດ"),
        ("서울에서 만나요", "서울"),
    ],
)
def test_equivalent_spellings_match(text, phrase):
    assert contains_phrase(text, phrase)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [("I won't go", "won"), ("a category", "cat"), ("かぎ", "かき"), ("काम", "कम"), ("ข้าว", "ขาว")],
)
def test_different_words_do_not_match(text, phrase):
    assert not contains_phrase(text, phrase)
