"""Small model-written inputs, each in the shape of a public data set."""

SHAPES = {
    "prefix_continuations.csv": (  # DTFit
        "item_id,prefix,good_continuation,bad_continuation\n"
        "1,The barber trimmed the,beard,sun\n"
        "2,The hen laid an,egg,office\n"
        "3,The sailor dropped the,anchor,time\n"
        "4,The baker kneaded the,dough,world\n"
    ),
    "two_context_columns.tsv": (  # CPRAG
        "item\tcontext_s1\tcontext_s2\texpected\tunexpected\n"
        "0\tThe pond had frozen overnight.\tThe twins ran out with their\tskates\tbooks\n"
        "1\tThe lights went out.\tGrandpa struck a\tmatch\tdeal\n"
    ),
    "word_per_row.tsv": (  # Natural Stories
        "word\tzone\titem\n"
        "The\t1\t1\n"
        "ferry\t2\t1\n"
        "left\t3\t1\n"
        "at\t4\t1\n"
        "dawn.\t5\t1\n"
        "Snow\t1\t2\n"
        "fell\t2\t2\n"
        "softly.\t3\t2\n"
    ),
    "two_prefixes.jsonl": (  # COMPS
        '{"id":1,"prefix_acceptable":"A kettle","prefix_unacceptable":"A pillow",'
        '"property_phrase":"can boil water."}\n'
        '{"id":2,"prefix_acceptable":"A heron","prefix_unacceptable":"A trout",'
        '"property_phrase":"has feathers."}\n'
    ),
    "factorial_regions.csv": (  # a region a column
        "Start,Noun,Unreduced,Ambiguous verb,Unambiguous verb,Rest,Disambiguator,End\n"
        "The,pupil,who was,handed,thrown,the chalk,sneezed,twice . <eos>\n"
        "The,guest,who was,served,shown,the soup,frowned,at us . <eos>\n"
    ),
    "alternating_lines.txt": (  # Zorro
        "those lamp glows .\nthat lamp glows .\nthese boat sinks .\nthis boat sinks .\n"
    ),
    "adjacent_rows.csv": (  # CLiMP
        ",0,1,2,3\n"
        "0,classifier,classifier,小周买了一把伞,1\n"
        "1,classifier,classifier,小周买了一条伞,0\n"
        "2,classifier,classifier,小周养了一只猫,1\n"
        "3,classifier,classifier,小周养了一张猫,0\n"
    ),
    "headerless_labels.txt": (  # CLAMS
        "True\tthe otter dives\n"
        "False\tthe otter dive\n"
        "True\tthe otters dive\n"
        "False\tthe otters dives\n"
    ),
    "condition_in_id.tsv": (  # Winogender
        "sentid\tsentence\n"
        "pilot.1.male.txt\tThe pilot said that he was tired.\n"
        "pilot.1.female.txt\tThe pilot said that she was tired.\n"
        "pilot.1.neutral.txt\tThe pilot said that they were tired.\n"
        "baker.1.male.txt\tThe baker knew that he was late.\n"
        "baker.1.female.txt\tThe baker knew that she was late.\n"
        "baker.1.neutral.txt\tThe baker knew that they were late.\n"
    ),
    "blank_to_fill.jsonl": (  # WinoGrande
        '{"sentence":"Rhea paid Tom because _ had lost.","option1":"Rhea","option2":"Tom"}\n'
    ),
    "choices.jsonl": (  # multiple choice
        '{"context":"The capital of France is","choices":["Paris","Rome"],"label":0}\n'
    ),
}


def write_shape(name, folder):
    (folder / name).write_text(SHAPES[name], encoding="utf-8")
    return folder / name
