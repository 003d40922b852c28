from glotfit.data.formats.document_types import TYPE_OF_ENDING as KIND_OF_ENDING  # noqa: F401  # MOVED
from glotfit.data.formats.document_types import earlier_translation  # noqa: F401  # MOVED
from glotfit.data.formats.document_types import type_of as own_kind  # noqa: F401  # MOVED
